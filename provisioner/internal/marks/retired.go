package marks

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"

	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// All annotations of a Node share 256 KiB, which some 250 retired volumes fill. A longer list
// is stored in brief: each entry names its volume, and the first has the whole list, packed.

const (
	// Beyond roomyAnnotations a list is stored in brief, and if that is not enough, it is full.
	roomyAnnotations = validation.TotalAnnotationSizeLimitB - 32<<10
	// mostAnnotations leaves something for the annotations of others.
	mostAnnotations = validation.TotalAnnotationSizeLimitB - 8<<10
	// These bound what a reader unpacks. A list is full at half of them, or sooner.
	mostUnpacked = 16 << 20
	mostRetired  = 8000
)

// briefRetired is an entry of a list in brief.
type briefRetired struct {
	ID         string `json:"id"`
	PV         string `json:"pv"`
	SafeToPull bool   `json:"safeToPull"`
	// Packed is the JSON of the whole list, in gzip.
	Packed []byte `json:"packed,omitempty"`
}

// RetiredOn decodes a Node's AnnRetired. One that is absent or damaged gives nil.
func RetiredOn(node metav1.Object) []Retired {
	text := []byte(node.GetAnnotations()[AnnRetired])
	var first [1]briefRetired
	if len(text) == 0 || json.Unmarshal(text, &first) != nil {
		return nil
	}
	if first[0].Packed != nil {
		text = unpack(first[0].Packed)
	}
	var count []struct{} // counted first, as these entries take no memory
	var list []Retired
	if json.Unmarshal(text, &count) != nil || len(count) > mostRetired || json.Unmarshal(text, &list) != nil {
		return nil
	}
	return list
}

// SetRetired encodes a Node's AnnRetired. A list that is full still takes those volumes
// that have left already, but no further one may leave.
func SetRetired(node metav1.Object, list []Retired) (full bool) {
	SetAnnotation(node, AnnRetired, "")
	others := len(AnnRetired)
	for key, value := range node.GetAnnotations() {
		others += len(key) + len(value)
	}
	if len(list) == 0 {
		return false
	}
	text, _ := json.Marshal(list) // every Retired can be encoded
	if others+len(text) > roomyAnnotations {
		full = len(text) > mostUnpacked/2 || len(list) > mostRetired/2
		text = inBrief(list, pack(text), mostAnnotations-others)
	}
	SetAnnotation(node, AnnRetired, string(text))
	return full || others+len(text) > roomyAnnotations
}

// inBrief leaves out the last entries if they do not fit in room, since the first has them all.
func inBrief(list []Retired, packed []byte, room int) []byte {
	text, separator := []byte{}, byte('[')
	for i, entry := range list {
		brief, _ := json.Marshal(briefRetired{entry.ID, entry.PV, entry.SafeToPull, packed}) // it has nothing that could fail
		if i > 0 && len(text)+len(brief)+len(",]") > room {
			break
		}
		text = append(append(text, separator), brief...)
		separator, packed = ',', nil
	}
	return append(text, ']')
}

func pack(text []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(text) // a buffer takes everything
	_ = w.Close()
	return packed.Bytes()
}

// unpack gives nil for what is damaged, and a text that is cut off for what is too long.
func unpack(packed []byte) []byte {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil
	}
	text, err := io.ReadAll(io.LimitReader(r, mostUnpacked))
	if err != nil {
		return nil
	}
	return text
}
