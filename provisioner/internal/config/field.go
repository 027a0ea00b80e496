package config

import (
	"fmt"
	"reflect"
	"strings"
)

// field is a Go value that a YAML value goes into.
type field struct {
	name  string
	value reflect.Value
	// bytes marks a size, which is written with a unit.
	bytes bool
}

func fieldsOf(structure reflect.Value) []field {
	var fields []field
	for _, f := range reflect.VisibleFields(structure.Type()) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && name != "-" {
			fields = append(fields, field{name, structure.FieldByIndex(f.Index), f.Tag.Get("unit") == "bytes"})
		}
	}
	return fields
}

func fieldNamed(structure reflect.Value, name string) (field, bool) {
	for _, f := range fieldsOf(structure) {
		if strings.EqualFold(f.name, strings.TrimSpace(name)) {
			return f, true
		}
	}
	return field{}, false
}

// unknownKey names the known key nearest to a misspelt one, or all if none is near.
func unknownKey(structure reflect.Value, name string) error {
	var known []string
	name = strings.ToLower(strings.TrimSuffix(strings.TrimSuffix(name, ".yaml"), ".yml"))
	best, nearest := "", min(len(name)/3+2, 6)
	for _, f := range fieldsOf(structure) {
		known = append(known, f.name)
		if distance := editDistance(name, strings.ToLower(f.name)); distance < nearest {
			best, nearest = f.name, distance
		}
	}
	if best == "" {
		return fmt.Errorf("unknown key; remove it, or use one of %s", strings.Join(known, ", "))
	}
	return fmt.Errorf("unknown key; did you mean %s?", best)
}

// editDistance is Levenshtein's, over bytes.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
