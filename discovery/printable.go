package discovery

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable makes text from a disk or a tenant safe for terminals, events and
// metrics: control characters and invalid UTF-8 become \xNN escapes.
func Printable(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			for _, b := range []byte(s[:size]) {
				fmt.Fprintf(&out, `\x%02x`, b)
			}
		}
		s = s[size:]
	}
	return out.String()
}

// maxBrief is what an event's message can hold.
const maxBrief = 1000

// Brief cuts a text for people that comes from outside to a length that can be stored and shown.
func Brief(text string) string {
	const ellipsis, end = " ... ", 400 // the end of a status has the next step
	if len(text) <= maxBrief {
		return text
	}
	return strings.ToValidUTF8(text[:maxBrief-len(ellipsis)-end]+ellipsis+text[len(text)-end:], "")
}
