package marks

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
)

// retiredDirectories has IDs that are as hard to pack as real ones.
func retiredDirectories(count int) (list []Retired) {
	for i := range count {
		random := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, i)))
		list = append(list, Retired{
			ID: random[:20], PV: "local-pv-" + random[20:28], PVUID: types.UID(random[28:]), Class: "fast", Path: fmt.Sprint("/mnt/fast/", i),
			Identity: discovery.Identity{Filesystem: discovery.FilesystemID{Type: "ext4", Root: fmt.Sprint("/", i)}},
			At:       time.Unix(int64(i), 0).UTC(), SharedWith: []string{strings.Repeat("what is left on the disk ", 25)},
		})
	}
	return list
}

func TestEveryRetiredVolumeFitsOnTheNode(t *testing.T) {
	for _, c := range []struct {
		count                 int
		plain, allNamed, full bool
	}{
		{count: 200, plain: true, allNamed: true},
		{count: 400, allNamed: true},
		{count: 1400, allNamed: true},
		{count: 3000, full: true},
	} {
		t.Run(fmt.Sprint(c.count), func(t *testing.T) {
			node, list := new(corev1.Node), retiredDirectories(c.count)
			SetAnnotation(node, "other", strings.Repeat("x", 4<<10))
			if full := SetRetired(node, list); full != c.full {
				t.Errorf("full is %t", full)
			}
			if err := validation.ValidateAnnotationsSize(node.Annotations); err != nil {
				t.Error(err)
			}
			plain, _ := json.Marshal(list)
			if got, _ := json.Marshal(RetiredOn(node)); string(got) != string(plain) {
				t.Errorf("%d bytes are read back, which differ from the %d of the list", len(got), len(plain))
			}
			text := node.Annotations[AnnRetired]
			if c.plain != (text == string(plain)) {
				t.Errorf("want plain to be %t", c.plain)
			}
			var named []struct{ ID, PV string }
			if err := json.Unmarshal([]byte(text), &named); err != nil || c.allNamed != (len(named) == c.count) {
				t.Fatalf("a program that knows no packing finds %d volumes: %v", len(named), err)
			}
			for i, entry := range named {
				if entry.ID != list[i].ID || entry.PV != list[i].PV {
					t.Fatalf("entry %d is %+v", i, entry)
				}
			}
			if SetRetired(node, list); node.Annotations[AnnRetired] != text {
				t.Error("the same list gives another text, so an idle agent would write")
			}
		})
	}
}

func TestAPackedListThatIsDamagedOrHugeIsNotRead(t *testing.T) {
	sound := pack([]byte(`[{"id":"a"}]`))
	for name, packed := range map[string][]byte{
		"cut off":          sound[:len(sound)-1],
		"not packed":       []byte("[]"),
		"too many entries": pack([]byte("[" + strings.Repeat("{},", mostRetired) + "{}]")),
		"too long":         pack([]byte(`[{"id":"` + strings.Repeat("a", mostUnpacked) + `"}]`)),
	} {
		node := new(corev1.Node)
		SetAnnotation(node, AnnRetired, string(inBrief([]Retired{{ID: "a"}}, packed, 0)))
		if list := RetiredOn(node); list != nil {
			t.Errorf("%s: %d volumes are read", name, len(list))
		}
	}
}

// FuzzRetired reads a text as the annotation, and as what an annotation in brief has packed.
func FuzzRetired(f *testing.F) {
	list := retiredDirectories(2)
	plain, _ := json.Marshal(list)
	f.Add(plain)
	f.Add(inBrief(list, pack(plain), mostAnnotations))
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, annotation := range [][]byte{text, inBrief(list, pack(text), mostAnnotations)} {
			node := new(corev1.Node)
			SetAnnotation(node, AnnRetired, string(annotation))
			read := RetiredOn(node)
			if SetRetired(node, read); len(RetiredOn(node)) != len(read) {
				t.Errorf("of %d volumes that were read and stored, %d are left", len(read), len(RetiredOn(node)))
			}
		}
	})
}
