package document

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeyaml "sigs.k8s.io/yaml"
)

// FuzzYAMLSaysWhatJSONSays puts a text in every kind of place, and reads it back as YAML 1.1 and 1.2.
func FuzzYAMLSaysWhatJSONSays(f *testing.F) {
	for _, text := range []string{
		"", "plain words", "No", "null", "~", "007", "1e3", "12:30", ".inf", "2030-01-01", "a: b", "a #b", "- a", "a ", "<<", "*a", `"\`, "a\nb",
		"\x00\x7f\u0085\u2028\ufeff\uffff", "é😀", "[]", "},", strings.Repeat("k", longestKey-1), strings.Repeat("k", 2*longestKey),
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text, "")
		leaves := []any{text, true, nil, 1.5, []any{}, map[string]any{}}
		want := map[string]any{text: []any{leaves, map[string]any{text: leaves, "z": map[string]any{text: text}}}, "last": map[string]any{text: map[string]any{text: text}}}
		var out bytes.Buffer
		if err := Write(&out, YAML, want); err != nil {
			t.Fatal(err)
		}
		for _, read := range []func([]byte, any) error{yaml.Unmarshal, func(text []byte, into any) error { return kubeyaml.Unmarshal(text, into) }} {
			var got map[string]any
			if err := read(out.Bytes(), &got); err != nil || !cmp.Equal(want, got) {
				t.Errorf("%v\n%s\n(-want +got):\n%s", err, &out, cmp.Diff(want, got))
			}
		}
	})
}

func TestListIsWrittenAsIfWhole(t *testing.T) {
	kind := metav1.TypeMeta{APIVersion: "v1", Kind: "List"}
	for _, items := range [][]json.RawMessage{{}, {[]byte(`{"a":[1]}`)}, {[]byte(`{"a":{"b":[]},"c":2}`), []byte(`{}`)}} {
		for _, format := range []Format{JSON, YAML} {
			var got, want strings.Builder
			whole := struct {
				metav1.TypeMeta
				Items []json.RawMessage `json:"items"`
			}{kind, items}
			if WriteList(&got, format, kind, items) != nil || Write(&want, format, whole) != nil || got.String() != want.String() {
				t.Errorf("got\n%s\nwant\n%s", &got, &want)
			}
		}
	}
}
