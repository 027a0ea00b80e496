package agent

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
)

func TestAThousandVolumesOfOneDiskHoldUpAnotherForOnePass(t *testing.T) {
	queue := newQueue(func(path reconcile.Path) discovery.HardwareKey {
		return discovery.HardwareKey(filepath.Dir(string(path)))
	})
	defer queue.ShutDown()
	var want, got []reconcile.Path
	for i := range 1000 {
		want = append(want, reconcile.Path(fmt.Sprint("crowded/", i)))
		queue.Add(want[i])
	}
	queue.Add("other/a")
	for queue.Len() > 0 {
		path, _ := queue.Get()
		got = append(got, path)
		queue.Done(path)
	}
	if !slices.Equal(got, slices.Insert(want, 1, "other/a")) {
		t.Errorf("of %d passes, the other disk has number %d", len(got), slices.Index(got, "other/a"))
	}
}
