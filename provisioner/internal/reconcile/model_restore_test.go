package reconcile_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// backups holds what an admin has put aside. A stored PV or claim is never
// changed, so a copy of each map is a snapshot.
type backups struct {
	etcd      []etcdSnapshot
	ledgers   []ledgerCopy
	manifests []*pv
}

type ledgerCopy struct {
	files   map[string][]byte
	layouts []stored
}

type etcdSnapshot struct {
	pvs     map[string]*pv
	claims  map[string]*corev1.PersistentVolumeClaim
	version int
	// writes is how often each disk had been written to.
	writes map[*disk]int
}

func (w *world) restoreActions() []action {
	b := &w.backups
	return []action{
		{"etcd is backed up", 3, w.snapshotEtcd},
		{"etcd is restored", 2, func() {
			if len(b.etcd) > 0 {
				w.restoreEtcd(pick(w, "snapshot", b.etcd...))
			}
		}},
		{"the ledger is backed up", 2, func() { b.ledgers = append(b.ledgers, w.readLedgerFiles()) }},
		{"the ledger is restored", 1, func() {
			if len(b.ledgers) > 0 {
				w.replaceLedger(pick(w, "copy", b.ledgers...))
			}
		}},
		{"the ledger is lost", 1, func() {
			if w.chance("really", 4) {
				w.replaceLedger(ledgerCopy{})
				for _, d := range w.node.disks {
					d.forgotten = true
				}
			}
		}},
		{"a PV is exported", 3, w.onPV(w.api.managed, func(p *pv) { b.manifests = append(b.manifests, p) })},
		{"a PV is made from its export", 2, func() {
			if len(b.manifests) > 0 {
				w.applyManifest(pick(w, "manifest", b.manifests...))
			}
		}},
	}
}

func (w *world) snapshotEtcd() {
	s := etcdSnapshot{maps.Clone(w.api.pvs), maps.Clone(w.api.claims), w.api.version, map[*disk]int{}}
	for _, d := range w.node.disks {
		s.writes[d] = d.writes
	}
	w.backups.etcd = append(w.backups.etcd, s)
}

// restoreEtcd breaks the watch, which says nothing more until the agent lists again.
func (w *world) restoreEtcd(s etcdSnapshot) {
	a := w.api
	w.tally.etcdRestores++
	a.pvs, a.claims, a.history, a.watching = maps.Clone(s.pvs), maps.Clone(s.claims), nil, false
	a.timeline++
	if a.version = max(a.version, s.version) + 1; w.draw("the revision is bumped", 3) < 2 {
		a.version = s.version
	}
	for _, p := range a.all() {
		a.announce(nil, p, false)
	}
	a.restored = len(a.history)
	w.advance(3)
	w.judge.etcdRestored(s)
}

func (w *world) readLedgerFiles() ledgerCopy {
	files := map[string][]byte{}
	paths, err := filepath.Glob(w.stateDir + "/volumes/*.json")
	w.must(err)
	for _, path := range paths {
		files[path], err = os.ReadFile(path)
		w.must(err)
	}
	return ledgerCopy{files: files, layouts: w.manager.backUp()}
}

// replaceLedger is followed by the agent's death, since only the next start
// reads the files.
func (w *world) replaceLedger(backup ledgerCopy) {
	w.tally.ledgerRestores++
	w.kill()
	w.must(os.RemoveAll(w.stateDir))
	w.must(os.MkdirAll(w.stateDir+"/volumes", 0o700))
	for path, text := range backup.files {
		w.must(os.WriteFile(path, text, 0o600))
	}
	w.manager.restore(backup.layouts)
	w.judge.ledgerRestored()
}

// applyManifest creates the PV again, as kubectl does or, with the claim's UID
// taken out, as Velero does. A PV that has the name is deleted by force, or has
// the manifest applied over it.
func (w *world) applyManifest(manifest *pv) {
	if old := w.api.pvs[manifest.Name]; old != nil {
		if w.node.diskOfPV(old) == w.node.diskOfPV(manifest) && manifest.Annotations[marks.AnnWiping] == "" && w.draw("in place", 2) == 1 {
			w.applyOver(old, manifest)
			return
		}
		w.api.edit(old, w.api.forceDelete)
	}
	p := manifest.DeepCopy()
	if p.DeletionTimestamp = nil; claimed(p) && w.draw("as Velero does", 2) == 1 {
		p.Spec.ClaimRef.UID = ""
	}
	w.advance(3)
	w.api.admit(p)
	w.node.madeFor[p.UID] = w.node.diskOfPV(manifest)
	w.tally.copies++
	w.judge.copyMade(p)
	w.api.commit(p)
}

// applyOver keeps the PV's UID, its status, and the marks that the manifest lacks.
func (w *world) applyOver(old, manifest *pv) {
	w.api.edit(old, func(p *pv) {
		if p.Labels == nil {
			p.Labels = map[string]string{}
		}
		maps.Copy(p.Labels, manifest.Labels)
		maps.Copy(p.Annotations, manifest.Annotations)
		p.Spec.PersistentVolumeReclaimPolicy = manifest.Spec.PersistentVolumeReclaimPolicy
		if claimed(manifest) {
			p.Spec.ClaimRef = manifest.Spec.ClaimRef.DeepCopy()
		}
	})
	w.tally.copies++
	w.judge.manifestApplied(w.api.pvs[old.Name], manifest)
}

// localPV is a PV that the agent did not make.
func (w *world) localPV(name, entry string) *pv {
	p := &pv{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}}
	p.Spec.Local = &corev1.LocalVolumeSource{Path: discoveryDir + "/" + entry}
	p.Spec.StorageClassName, p.Spec.NodeAffinity, p.Spec.PersistentVolumeReclaimPolicy = "fast", marks.Affinity("node", nil), w.api.policy
	w.api.admit(p)
	w.node.madeFor[p.UID] = w.node.links[entry]
	return p
}

// inheritFromUpstream begins a history with a PV of the provisioner before.
func (w *world) inheritFromUpstream() {
	p := w.localPV(marks.Name("a", "node", "fast"), "a")
	p.Annotations[marks.AnnProvisionedBy] = marks.Owner("node", "")
	w.api.commit(p)
	w.api.syncControllers()
	w.tally.adoptions++
	d := w.node.links["a"]
	if life := w.draw("unbound, Bound or Released", 3); life > 0 {
		w.api.edit(w.api.pvs[p.Name], w.bind)
		w.api.syncControllers()
		ref := w.api.pvs[p.Name].Spec.ClaimRef
		w.write(d, ref.UID)
		if w.advance(60); life == 2 {
			delete(w.api.claims, ref.Name)
			d.user = ""
			w.api.syncControllers()
		}
	}
	d.forgotten = true // no witness knows what upstream has left
	w.snapshotEtcd()
	w.advance(60)
}

// makePVByHand names a disk that no PV has ever had. On any other, the docs say,
// a hand-made PV can go unseen for a while.
func (w *world) makePVByHand() {
	entry := pick(w, "entry", "c", "d")
	d, path := w.node.disks[2], discoveryDir+"/"+entry
	if w.layouts.inUse || d.hadPV || d.pulled || slices.Contains(slices.Collect(maps.Values(w.node.links)), d) || w.node.everLinked[d] ||
		slices.ContainsFunc(w.api.all(), func(p *pv) bool { return p.Spec.Local.Path == path }) || w.node.links[entry] != nil {
		return
	}
	w.node.links[entry], d.hadPV, d.forgotten = d, true, true
	p := w.localPV("by-hand", entry)
	p.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	w.judge.handMade = p
	w.tally.handMade++
	w.api.commit(p)
}
