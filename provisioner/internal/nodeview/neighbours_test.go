package nodeview

import (
	"fmt"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
)

func TestTheSearchOfAFilesystemEndsAtItsFirstFind(t *testing.T) {
	directory := func(i int) discovery.Identity {
		return discovery.Identity{Filesystem: discovery.FilesystemID{Type: "ext4", UUID: "u", Root: fmt.Sprint("/", i)}}
	}
	v := &View{Places: map[Path]Place{}}
	for i := range 1000 {
		v.Places[Path(fmt.Sprint(i))] = Place{Entry: discovery.Entry{Volume: discovery.Volume{Identity: directory(i)}}}
	}
	for answer, want := range map[bool]int{true: 1, false: 999} {
		asked := 0
		found := v.AnyOnSameFilesystem(directory(0), pvcache.New(pvcache.Options{}), func(discovery.Identity) bool { asked++; return answer })
		if found != answer || asked != want {
			t.Errorf("if each answer is %t, it gives %t after %d questions", answer, found, asked)
		}
	}
}
