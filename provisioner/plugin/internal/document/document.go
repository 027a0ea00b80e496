// Package document owns how the plugin's output is written as JSON and YAML. It
// knows nothing of what a document holds.
package document

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Format is one of the two.
type Format string

// The formats, as --output names them.
const (
	JSON Format = "json"
	YAML Format = "yaml"
)

const indent = "  "

// Write writes one document.
func Write(w io.Writer, f Format, document any) error {
	text, err := encode(f, document)
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}

func encode(f Format, document any) ([]byte, error) {
	if f == JSON {
		text, err := json.MarshalIndent(document, "", indent)
		return append(text, '\n'), err
	}
	text, err := json.Marshal(document)
	if err != nil {
		return nil, err
	}
	return toYAML(text), nil
}

// WriteList is Write for a document that has only items. It encodes one of them at a time.
func WriteList[Item any](w io.Writer, f Format, kind metav1.TypeMeta, items []Item) error {
	empty := struct {
		metav1.TypeMeta `json:",inline"`
		Items           []Item `json:"items"`
	}{kind, []Item{}}
	if len(items) == 0 {
		return Write(w, f, empty)
	}
	frame, err := encode(f, empty)
	if err != nil {
		return err
	}
	head, tail, _ := bytes.Cut(frame, []byte(" []"))
	out := bufio.NewWriter(w) // Flush gives its first error
	_, _ = out.Write(head)
	if f == JSON {
		err = writeJSONItems(out, items)
		_, _ = out.Write(tail)
	} else {
		err = writeYAMLItems(out, items)
	}
	if err != nil {
		return err
	}
	return out.Flush()
}

func writeJSONItems[Item any](out *bufio.Writer, items []Item) error {
	const margin = indent + indent
	separator := " [\n"
	for i := range items {
		text, err := json.MarshalIndent(&items[i], margin, indent)
		if err != nil {
			return err
		}
		_, _ = out.WriteString(separator + margin)
		_, _ = out.Write(text)
		separator = ",\n"
	}
	_, err := out.WriteString("\n" + indent + "]")
	return err
}

func writeYAMLItems[Item any](out *bufio.Writer, items []Item) error {
	_ = out.WriteByte('\n')
	for i := range items {
		if err := Write(out, YAML, items[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}
