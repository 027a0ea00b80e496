package foreign

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// localPV is a local PV of this node that is neither ours nor upstream's.
type localPV struct {
	path marks.Path
	// device is set for a path in /dev.
	device discovery.Identity
	readAt time.Time
}

func (pv localPV) leadsInto(entry marks.Path) bool {
	return entry != "" && strings.HasPrefix(string(pv.path)+"/", string(entry)+"/")
}

// Note takes in a PV that is not the agent's, or nil for a name that is free.
func (f *Finder) Note(name string, pv *corev1.PersistentVolume) {
	var found localPV
	if pv != nil && reaches(pv, f.with.NodeLabels()) {
		found = localPV{path: marks.PathOf(pv), readAt: f.with.Now()}
	}
	if strings.HasPrefix(string(found.path), "/dev/") {
		found.device = f.with.Disks.Identify(string(found.path))
	}
	f.mu.Lock()
	_, known := f.pvs[name]
	if found.path == "" {
		delete(f.pvs, name)
	} else {
		f.pvs[name] = found
	}
	f.mu.Unlock()
	if known != (found.path != "") {
		f.with.Changed()
	}
}

// reaches reports whether a pod on the node could use the local PV. It leaves out a PV
// that another node's provisioner manages, as happens with a shared disk.
func reaches(pv *corev1.PersistentVolume, node map[string]string) bool {
	if pv.Spec.Local == nil {
		return false
	}
	switch host := marks.Hostname(pv); {
	case host == node[corev1.LabelHostname]:
		return true
	case host != "" && marks.Provisioned(pv):
		return false
	default:
		return !metav1.HasLabel(pv.ObjectMeta, marks.LabelNode) && volume.CheckNodeAffinity(pv, node) == nil
	}
}

// Entries finds the paths that lead to a volume.
type Entries interface {
	Overlapping(discovery.Identity) []marks.Path
}

// At names, in order, the foreign PVs that lead into a path or into a volume. Either may be zero.
func (f *Finder) At(entries Entries, path marks.Path, id discovery.Identity) (names []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, pv := range f.pvs {
		byDevice := !pv.device.IsZero() && pv.device.Overlaps(id)
		if byDevice || pv.leadsInto(path) || slices.ContainsFunc(entries.Overlapping(id), pv.leadsInto) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Stale reports whether a foreign PV has to be read again before anything waits for it.
func (f *Finder) Stale(name string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.with.Now().Sub(f.pvs[name].readAt) >= decide.ForeignTick
}
