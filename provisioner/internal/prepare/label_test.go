package prepare

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

func headWith(l label) []byte {
	head := make([]byte, headBytes)
	copy(head[l.magicAt:], l.magic)
	copy(head[l.uuidAt:], l.uuid)
	return head
}

// The input changes bytes of a head that is blank, or that has one of our labels.
func FuzzLabel(f *testing.F) {
	l := example().Layout
	labels := []label{arrayLabel(l), tableLabel(l, 512), tableLabel(l, 4096), tableLabel(l, 65536), luksLabel(l.Volumes()[0])}
	for i, want := range labels {
		f.Add(uint8(i), true, uint16(want.uuidAt), []byte{0xff})
		f.Add(uint8(i), false, uint16(0), headWith(want))
		f.Add(uint8(i), false, uint16(headBytes-1), []byte{0})
	}
	f.Fuzz(func(t *testing.T, which uint8, ours bool, at uint16, patch []byte) {
		l, head := labels[int(which)%len(labels)], make([]byte, headBytes)
		if ours {
			head = headWith(l)
		}
		copy(head[at%headBytes:], patch)
		want := layout.Foreign
		if slices.Max(head) == 0 {
			want = layout.Blank
		} else if slices.Equal(head[l.magicAt:][:len(l.magic)], l.magic) && slices.Equal(head[l.uuidAt:][:len(l.uuid)], l.uuid) {
			want = layout.Whole
		}
		if got := l.conditionOf(head); got != want {
			t.Errorf("the head is %s, want %s", got, want)
		}
	})
}

func FuzzToolOutput(f *testing.F) {
	f.Add([]byte("mdadm: cannot open /dev/sda:\n\tDevice or resource busy\x1b[0m\xff"))
	f.Add([]byte(strings.Repeat("é", 500)))
	f.Fuzz(func(t *testing.T, output []byte) {
		if line := oneLine(output); !utf8.ValidString(line) || utf8.RuneCountInString(line) > 400 || strings.ContainsFunc(line, unicode.IsControl) {
			t.Errorf("the message is %q", line)
		}
	})
}
