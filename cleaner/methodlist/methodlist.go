// Package methodlist owns the form of a wipe record's method: all that was used, in
// order. Unlike the cleaner, it builds on any system, for those who only read records.
package methodlist

import "strings"

const separator = "+"

// Join lists methods, or lists of them, in the order of their use.
func Join(methods ...string) string { return strings.Join(methods, separator) }

// Last gives the method that finished the wipe.
func Last(list string) string { return list[strings.LastIndex(list, separator)+1:] }
