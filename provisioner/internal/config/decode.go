package config

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
)

// These stop aliases from blowing a small file up. The library's budget does not
// apply to a tree of nodes, which alone keeps the lines.
const (
	maxValues = 100_000
	// maxText counts each value with the whole path of its key.
	maxText = 8 << 20
)

const (
	// maxKey is above the longest key of a label.
	maxKey = 512
	// maxErrors is how many mistakes are shown.
	maxErrors = 20
)

// place is where a value stands: the dotted path from its file's key, and the
// line within that file.
type place struct {
	key  string
	line int
}

func (p place) String() string {
	if p.line == 0 {
		return p.key
	}
	return fmt.Sprintf("%s (line %d)", p.key, p.line)
}

// decoder fills Go values from YAML the way upstream's configs rely on (any
// letter case, YAML 1.1 booleans, bare numbers as text), while keeping the
// line numbers that a detour through JSON would lose.
type decoder struct {
	errs     []error
	warnings []string
	lines    map[string]int
	// values and text are what has been spent of maxValues and maxText.
	values, text int
}

func newDecoder() *decoder { return &decoder{lines: map[string]int{}} }

func (d *decoder) fail(at place, err error) {
	if err != nil && len(d.errs) < maxErrors {
		d.errs = append(d.errs, fmt.Errorf("%s: %w", at, err))
	}
}

func (d *decoder) warn(at place, text string) {
	d.warnings = append(d.warnings, fmt.Sprintf("%s: %s", at, text))
}

// at finds the line of a key, or of its nearest parent if it was left out.
func (d *decoder) at(key string) place {
	for parent := key; ; {
		if line, ok := d.lines[parent]; ok {
			return place{key, line}
		}
		dot := strings.LastIndexByte(parent, '.')
		if dot < 0 {
			return place{key: key}
		}
		parent = parent[:dot]
	}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func (d *decoder) spent() bool { return d.values >= maxValues || d.text > maxText }

// overBudget pays for one node.
func (d *decoder) overBudget(n *yaml.Node, at place) bool {
	if d.spent() {
		return true
	}
	d.values++
	d.text += len(at.key) + len(n.Value)
	if d.spent() {
		d.errs = append(d.errs, fmt.Errorf("%s: more than %d keys and values, or %d MiB of text; remove the aliases that multiply them", at, maxValues, maxText>>20))
	}
	return d.spent()
}

func (d *decoder) decode(n *yaml.Node, into field, at place) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if at.line == 0 {
		at.line = n.Line
	}
	if d.overBudget(n, at) {
		return
	}
	d.lines[at.key] = at.line
	if isNull(n) {
		return
	}
	if into.value.Kind() == reflect.Pointer {
		into.value.Set(reflect.New(into.value.Type().Elem()))
		into.value = into.value.Elem()
	}
	_, textual := into.value.Addr().Interface().(encoding.TextUnmarshaler)
	switch kind := into.value.Kind(); {
	case kind == reflect.Slice && !textual:
		d.decodeList(n, into, at)
	case (kind == reflect.Struct || kind == reflect.Map) && !textual:
		d.decodeMapping(n, into.value, at, map[string]bool{})
	case n.Kind != yaml.ScalarNode:
		d.fail(at, errors.New("wants a single value, not a list or a mapping"))
	default:
		d.fail(at, decodeScalar(n, into))
	}
}

// decodeList takes a lone item as a list of one.
func (d *decoder) decodeList(n *yaml.Node, into field, at place) {
	items := n.Content
	if n.Kind != yaml.SequenceNode {
		items = []*yaml.Node{n}
	}
	list := reflect.MakeSlice(into.value.Type(), len(items), len(items))
	for i := 0; i < len(items) && !d.spent(); i++ {
		d.decode(items[i], field{value: list.Index(i), bytes: into.bytes}, place{key: at.key + "." + strconv.Itoa(i)})
	}
	into.value.Set(list)
}

// decodeMapping passes over the keys in given, and adds its own to them.
func (d *decoder) decodeMapping(n *yaml.Node, into reflect.Value, at place, given map[string]bool) {
	if n.Kind != yaml.MappingNode {
		d.fail(at, errors.New("wants a mapping: write one `name: value` per line, with a space after the colon"))
		return
	}
	if into.Kind() == reflect.Map && into.IsNil() {
		into.Set(reflect.MakeMap(into.Type()))
	}
	seen := map[string]int{}
	var merges []*yaml.Node
	for i := 0; i < len(n.Content) && !d.overBudget(n.Content[i], at); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		if len(key.Value) > maxKey {
			d.fail(place{at.key, key.Line}, fmt.Errorf("a key is longer than %d bytes; shorten it", maxKey))
			continue
		}
		if key.Tag == "!!merge" {
			merges = append(merges, value)
			continue
		}
		var target field
		if into.Kind() == reflect.Map {
			target = field{name: key.Value, value: reflect.New(into.Type().Elem()).Elem()}
		} else if named, known := fieldNamed(into, key.Value); known {
			target = named
		} else {
			d.fail(place{at.key + "." + key.Value, key.Line}, unknownKey(into, key.Value))
			continue
		}
		here := place{at.key + "." + target.name, key.Line}
		if first, twice := seen[target.name]; twice {
			d.fail(here, fmt.Errorf("already given on line %d; remove one", first))
		}
		seen[target.name] = key.Line
		if given[target.name] {
			continue
		}
		given[target.name] = true
		d.decode(value, target, here)
		if into.Kind() == reflect.Map {
			into.SetMapIndex(reflect.ValueOf(key.Value).Convert(into.Type().Key()), target.value)
		}
	}
	d.decodeMerges(merges, into, at, given)
}

// decodeMerges applies `<<: *anchor`. As in YAML, a key is taken whole from the
// first mapping that has it. The library's own merge cannot serve: it refuses a
// second or an empty `<<`, and lets a merged key beat one that is a number or
// is written in another letter case.
func (d *decoder) decodeMerges(sources []*yaml.Node, into reflect.Value, at place, given map[string]bool) {
	for _, source := range sources {
		switch source = cmp.Or(source.Alias, source); {
		case d.overBudget(source, at), isNull(source):
		case source.Kind == yaml.SequenceNode:
			d.decodeMerges(source.Content, into, at, given)
		default:
			d.decodeMapping(source, into, at, given)
		}
	}
}

var booleans = map[string]bool{"true": true, "yes": true, "y": true, "on": true, "false": false, "no": false, "n": false, "off": false}

func decodeScalar(n *yaml.Node, into field) error {
	text, value := strings.TrimSpace(n.Value), into.value
	truth, isBoolean := booleans[strings.ToLower(text)]
	if custom, ok := value.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return custom.UnmarshalText([]byte(text))
	}
	switch {
	case value.Type() == reflect.TypeFor[time.Duration]():
		duration, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		if err != nil {
			return fmt.Errorf("%q is not a duration; write it with a unit of h, m or s, such as 90s or 24h", text)
		}
		value.SetInt(int64(duration))
	case into.bytes:
		return decodeSize(text, value)
	case value.Kind() == reflect.Bool:
		if !isBoolean {
			return fmt.Errorf("%q is neither true nor false; write one of those", text)
		}
		value.SetBool(truth)
	case value.Kind() == reflect.String && isBoolean && n.Style == 0:
		value.SetString(strconv.FormatBool(truth)) // as upstream reads a bare `yes`
	case value.Kind() == reflect.String:
		value.SetString(n.Value)
	default:
		return decodeNumber(text, value)
	}
	return nil
}

// sizeForm leaves out 500m, which is half a byte, and what resource would take hours to work out, such as 1e-999999999.
var sizeForm = regexp.MustCompile(`^\+?[0-9.]{1,30}([KMGTPE]i|[kMGTPE]|[eE][-+]?[0-9]{1,2})?$`)

func decodeSize(text string, value reflect.Value) error {
	if quantity := strings.TrimSuffix(strings.ReplaceAll(text, " ", ""), "B"); sizeForm.MatchString(quantity) {
		if size, err := resource.ParseQuantity(quantity); err == nil && size.CmpInt64(math.MaxInt64) <= 0 {
			value.SetInt(size.Value())
			return nil
		}
	}
	return fmt.Errorf("%q is not a size; write it like 500Mi, 100G or 2Ti", text)
}

func decodeNumber(text string, value reflect.Value) error {
	if value.CanFloat() {
		number, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
			return fmt.Errorf("%q is not a number; write it like 0.25", text)
		}
		value.SetFloat(number)
		return nil
	}
	switch number, err := strconv.ParseInt(text, 10, 64); {
	case err == nil && value.CanInt() && !value.OverflowInt(number):
		value.SetInt(number)
	case err == nil && fitsUnsigned(value, number):
		value.SetUint(uint64(number))
	default:
		return fmt.Errorf("%q is not a whole number in range; write digits only", text)
	}
	return nil
}

func fitsUnsigned(value reflect.Value, number int64) bool {
	return value.CanUint() && number >= 0 && !value.OverflowUint(uint64(number))
}
