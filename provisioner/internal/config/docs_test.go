package config

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// keysOf lists the keys of a struct, and with deep those of the structs in it.
func keysOf(structure reflect.Value, deep bool) (keys []string) {
	for _, f := range fieldsOf(structure) {
		if deep && f.value.Kind() == reflect.Struct {
			for _, key := range keysOf(f.value, deep) {
				keys = append(keys, f.name+"."+key)
			}
		} else {
			keys = append(keys, f.name)
		}
	}
	return keys
}

var tableKey = regexp.MustCompile("(?m)^\\| `([A-Za-z.]+)` \\|")

// tableOf gives the first column of the table whose header starts so.
func tableOf(t *testing.T, page, header string) (keys []string) {
	t.Helper()
	text, err := os.ReadFile("../../../docs/" + page)
	_, table, found := strings.Cut(string(text), "\n| "+header+" |")
	if err != nil || !found {
		t.Fatalf("%s has no table %q: %v", page, header, err)
	}
	table, _, _ = strings.Cut(table, "\n\n")
	for _, row := range tableKey.FindAllStringSubmatch(table, -1) {
		keys = append(keys, row[1])
	}
	return keys
}

func TestTheDocsListEveryKeyAndNoOther(t *testing.T) {
	cfg, class := Default(), Class{}
	health := slices.DeleteFunc(keysOf(reflect.ValueOf(cfg.Health), true), func(key string) bool {
		return strings.HasPrefix(key, "thresholds.") || strings.HasPrefix(key, "smartctl.")
	})
	for _, c := range []struct {
		page, header string
		keys         []string
	}{
		{"configuration.md", "Key", keysOf(reflect.ValueOf(*cfg), false)},
		{"configuration.md", "Field", keysOf(reflect.ValueOf(class), false)},
		{"configuration.md", "Key of `wiping`", keysOf(reflect.ValueOf(cfg.Wiping), false)},
		{"wiping.md", "Key of `wipe`", keysOf(reflect.ValueOf(class.Wipe), false)},
		{"health.md", "Key", health},
		{"health.md", "Key | Default | Rule, and its evidence", keysOf(reflect.ValueOf(cfg.Health.Thresholds), false)},
	} {
		documented := tableOf(t, c.page, c.header)
		if slices.Sort(documented); !slices.Equal(documented, slices.Sorted(slices.Values(c.keys))) {
			t.Errorf("%s lists %q, and the code has %q", c.page, documented, c.keys)
		}
	}
}
