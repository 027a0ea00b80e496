package render

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// signs begin a formula or an error value. A spreadsheet drops a leading apostrophe.
const signs = "=+-@#'＝＋－＠"

// The words that a spreadsheet reads as a value or a part of one, in English and in
// the languages of western Europe. Each of calendarWords may be cut short.
var (
	truthWords    = strings.Fields("true false wahr falsch vrai faux verdadero verdadeiro vero falso waar onwaar")
	numberWords   = strings.Fields("e t z a p am pm utc gmt de r kr ft usd eur gbp chf jpy cny inr cad aud brl sek nok dkk pln czk zł kč")
	calendarWords = strings.Fields(`january february march april may june july august september october november december
		monday tuesday wednesday thursday friday saturday sunday januar jänner februar märz mrz mai juni juli oktober dezember
		janvier février mars avril juin juillet août septembre octobre novembre décembre
		enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
		gennaio febbraio aprile maggio giugno luglio settembre ottobre dicembre
		janeiro fevereiro março maio junho julho setembro outubro novembro dezembro januari februari maart mrt mei maj augustus`)
)

// asText puts an apostrophe before whatever a spreadsheet would take for a formula, a number,
// a date or a truth value. In many countries a semicolon begins a new cell.
func asText(cell string) string {
	parts := strings.Split(cell, ";")
	for i, part := range parts {
		if !staysText(part) {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}

// staysText goes by what no value can hold, since the forms of numbers and dates are countless.
func staysText(text string) bool {
	text = strings.ToLower(strings.Trim(text, ` "`))
	first, _ := utf8.DecodeRuneInString(text)
	if strings.ContainsRune(signs, first) || slices.Contains(truthWords, text) {
		return false
	}
	if !strings.ContainsFunc(text, unicode.IsDigit) || isUUID(text) {
		return true
	}
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return !unicode.Is(unicode.Latin, r) }) {
		if !fitsInValue(word) {
			return true
		}
	}
	return false
}

func fitsInValue(word string) bool {
	const shortestMonth = 3
	abbreviates := func(whole string) bool { return strings.HasPrefix(whole, word) }
	return slices.Contains(numberWords, word) || len(word) >= shortestMonth && slices.ContainsFunc(calendarWords, abbreviates)
}

// isUUID spares the rare UID that has no letter but a and e, by which rows are joined.
func isUUID(text string) bool {
	const length, dashes = 36, 4
	return len(text) == length && strings.Count(text, "-") == dashes && strings.Trim(text, "0123456789abcdef-") == ""
}
