package document

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// longestKey is what YAML allows before a colon. A longer key needs a question mark.
const longestKey = 1024

// toYAML lays out in block style what json.Marshal gave. The YAML library parses
// that text again and builds a tree, which takes seconds for a fleet.
func toYAML(compact []byte) []byte {
	c := converter{rest: compact, out: make([]byte, 0, 2*len(compact))}
	c.value(0)
	return c.out
}

type converter struct{ rest, out []byte }

// value begins where the output stands, and ends its last line.
func (c *converter) value(depth int) {
	if !c.atBlock() {
		c.out = append(append(c.out, c.scalar()...), '\n')
		return
	}
	member := c.field
	if c.next() == '[' {
		member = c.item
	}
	for member(depth); c.next() == ','; member(depth) {
		c.margin(depth)
	}
}

func (c *converter) item(depth int) {
	c.out = append(c.out, "- "...)
	c.value(depth + 1)
}

func (c *converter) field(depth int) {
	if key := c.scalar(); len(key) < longestKey {
		c.out = append(c.out, key...)
	} else {
		c.out = append(c.out, "? "+string(key)+"\n"...)
		c.margin(depth)
	}
	c.out = append(c.out, c.next())
	if !c.atBlock() {
		c.out = append(c.out, ' ')
		c.value(depth)
		return
	}
	// As kubectl does, a list is not indented below its key.
	if c.rest[0] == '{' {
		depth++
	}
	c.out = append(c.out, '\n')
	c.margin(depth)
	c.value(depth)
}

func (c *converter) margin(depth int) {
	for range depth {
		c.out = append(c.out, indent...)
	}
}

func (c *converter) next() byte { return c.take(1)[0] }

func (c *converter) take(n int) (taken []byte) {
	taken, c.rest = c.rest[:n], c.rest[n:]
	return taken
}

// atBlock reports whether an object or a list comes next, and is not empty.
func (c *converter) atBlock() bool {
	return c.atBracket() && c.rest[1] != '}' && c.rest[1] != ']'
}

func (c *converter) atBracket() bool { return c.rest[0] == '{' || c.rest[0] == '[' }

// scalar takes whatever fits on one line.
func (c *converter) scalar() []byte {
	switch {
	case c.atBracket():
		return c.take(len("{}"))
	case c.rest[0] == '"':
		end := 1
		for ; c.rest[end] != '"'; end++ {
			if c.rest[end] == '\\' {
				end++
			}
		}
		return yamlString(c.take(end + 1))
	}
	if end := bytes.IndexAny(c.rest, ",]}"); end >= 0 {
		return c.take(end)
	}
	return c.take(len(c.rest))
}

func yamlString(quoted []byte) []byte {
	if bare := quoted[1 : len(quoted)-1]; needsNoQuotes(bare) {
		return bare
	}
	if !slices.ContainsFunc(quoted, func(b byte) bool { return b == '\\' || b > '~' }) {
		return quoted
	}
	// JSON leaves characters as they are that YAML forbids, and Go's escapes are all YAML's too.
	var text string
	_ = json.Unmarshal(quoted, &text) // json.Marshal wrote it
	return strconv.AppendQuote(nil, text)
}

// keywords are what YAML 1.1 takes for a boolean or for nothing.
var keywords = []string{"y", "n", "yes", "no", "on", "off", "true", "false", "null"}

func needsNoQuotes(text []byte) bool {
	if len(text) == 0 || !beginsWord(text[0]) || text[len(text)-1] == ' ' {
		return false
	}
	for _, b := range text {
		if !beginsWord(b) && strings.IndexByte("0123456789-._ ", b) < 0 {
			return false
		}
	}
	return !slices.ContainsFunc(keywords, func(word string) bool { return len(word) == len(text) && strings.EqualFold(word, string(text)) })
}

func beginsWord(b byte) bool { return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || b == '/' }
