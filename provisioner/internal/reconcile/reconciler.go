// Package reconcile carries out the decision table, one host path at a time:
// observe, decide, act. It owns every write to a PV and every start of a wipe.
// It reaches the API server, the disks and the clock only through the
// interfaces in this file.
package reconcile

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/copier"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/foreign"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/metrics"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/orders"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
	"github.com/diskwarden/diskwarden/provisioner/internal/retired"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
	"github.com/diskwarden/diskwarden/provisioner/internal/share"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// Path is a volume's path on the node, and the key of the work queue.
type Path = marks.Path

// Cluster is the API server. Reads of PVs and claims are live, and give nil
// for an object that does not exist.
type Cluster interface {
	GetPV(ctx context.Context, name string) (*corev1.PersistentVolume, error)
	// EachUnlabelledPV visits every PV of the cluster that has no node label of ours.
	EachUnlabelledPV(ctx context.Context, visit func(*corev1.PersistentVolume)) error
	CreatePV(ctx context.Context, pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error)
	// UpdatePV is conditional on the UID and resourceVersion of pv.
	UpdatePV(ctx context.Context, pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error)
	DeletePV(ctx context.Context, warrant decide.Warrant) error
	GetClaim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error)
	GetClass(ctx context.Context, name string) (*storagev1.StorageClass, error)
	// ClassPolicy answers from a watch, and gives "" for a StorageClass that it has not shown.
	ClassPolicy(name string) corev1.PersistentVolumeReclaimPolicy
	Event(pv *corev1.PersistentVolume, event decide.Event)
}

// Disks is the node's hardware. Inspect and Wipe may take hours, or hang.
type Disks interface {
	// Find looks for hardware now, and not in the last scan.
	Find(id discovery.Identity) discovery.Presence
	// Identify tells which device a path in /dev leads to, if any.
	Identify(path string) discovery.Identity
	Light(disk *discovery.BlockDevice, on bool) error
	Inspect(ctx context.Context, v discovery.Volume, how Inspection) (decide.Findings, error)
	// Written reads a device's count of writes now. It does not wait for the disk.
	Written(v discovery.Volume) discovery.Written
	// Wipe calls begin once it has opened and identified v, before it writes.
	Wipe(ctx context.Context, v discovery.Volume, plan cleaner.Plan, begin func() error) (usage.Evidence, error)
}

// Health is the part of health.Monitor that is used here.
type Health interface {
	Track(key string, v discovery.Volume, use health.Use)
	Lost(key string, id discovery.Identity)
	Forget(key string)
	Verdict(key string) health.Verdict
	Vitals(disk discovery.DiskID) (health.Vitals, bool)
	Accept(key string) error
	MediaCounts(ctx context.Context, key string) health.MediaCounts
	FailBurnIn(key, why string) error
}

// Jobs runs cleaners as Kubernetes Jobs, and knows of those that upstream left.
type Jobs interface {
	// Unfinished names a Job that may still write to the PV's volume and is not
	// that of the given wipe. Settle reads it live, and deletes one of no more use.
	Unfinished(pv string, wipe marks.WipeID) string
	Settle(ctx context.Context, pv string, wipe marks.WipeID) error
	Cleaner(pv *corev1.PersistentVolume, wipe marks.WipeID, class *config.Class, tolerations []corev1.Toleration) cleaner.External
}

// Copier moves the bytes of a copy, and keeps its keys.
type Copier interface {
	// Fingerprint is that of the PV's key for the copy, which Forget destroys.
	Fingerprint(pv string, id marks.CopyID) (string, error)
	Forget(pv string)
	Send(ctx context.Context, source copier.End) error
	Receive(ctx context.Context, end copier.End, spare copier.Spare) (marks.CopyOutcome, error)
}

// Options is what a Reconciler is made of.
type Options struct {
	Cluster  Cluster
	Disks    Disks
	Health   Health
	Jobs     Jobs
	Layouts  Layouts
	Overlays Overlays
	Pauses   Pauses
	Guards   Guards
	Copier   Copier
	Ledger   *ledger.Ledger
	Metrics  *metrics.Metrics
	Log      *slog.Logger
	Now      func() time.Time
	Uptime   func() discovery.Uptime
	// Version goes into each DiskRecord.
	Version string
	// After calls f after d, unless stop is called first.
	After func(d time.Duration, f func()) (stop func() bool)
	// Enqueue asks for a pass over a path, and Rescan for a new View. Neither may block.
	Enqueue func(Path)
	Rescan  func()
	// RescanAtLeisure is for a change that passes know of already. One scan serves many.
	RescanAtLeisure func()
	// Go runs a wipe, a content check or a search beside the queue.
	Go func(func(context.Context))
	// RetiredChanged is told that Retired.List may give another answer, and that a PV may have ended.
	RetiredChanged func()
}

// Reconciler keeps one node's PVs in step with its volumes. Passes over
// different paths may run at once; passes over one path must not.
type Reconciler struct {
	Options
	PVs      *pvcache.Cache
	Schedule *schedule.Scheduler
	Foreign  *foreign.Finder
	Retired  *retired.Volumes
	Orders   *orders.Issuer
	view     atomic.Pointer[nodeview.View]
	node     atomic.Pointer[Node]
	listFull atomic.Bool

	// publishing makes one step of looking for rivals and reserving the volume in the ledger.
	publishing sync.Mutex
	notes      memory[types.UID, notes]
	attempts   memory[Path, attempt]
	// explained holds the last reason logged for a path that has no PV.
	explained memory[Path, string]
	doors     memory[Path, doors]
	guards    memory[Path, guarding]
}

// Node is the Node object, as far as PVs depend on it.
type Node struct {
	Name    string
	UID     types.UID
	Labels  map[string]string
	Created time.Time
	// Deleted is set while the object does not exist.
	Deleted bool
}

// Hostname is the label that PV affinity goes by. It may differ from the name.
func (n *Node) Hostname() string { return n.Labels[corev1.LabelHostname] }

// New makes a Reconciler. SetNode and SetView must come before the first pass.
func New(o Options) *Reconciler {
	r := &Reconciler{Options: o}
	r.PVs = pvcache.New(pvcache.Options{Now: o.Now, Identify: r.identify, Changed: r.pvChanged})
	r.Schedule = schedule.New(schedule.Options{Now: o.Now, After: o.After, Go: o.Go, Wake: o.Enqueue})
	r.Foreign = foreign.New(foreign.Options{
		Cluster: o.Cluster, Disks: o.Disks, Adopt: r.adopt, Now: o.Now, Go: o.Go, Wake: o.Enqueue,
		NodeLabels: func() map[string]string { return r.node.Load().Labels },
		Changed: func() {
			if r.View() != nil {
				r.EnqueueAll()
			}
		},
	})
	r.Retired = retired.New(retired.Options{
		Ledger: o.Ledger, PVs: r.PVs, Foreign: r.Foreign, Health: o.Health, Disks: o.Disks, Keys: o.Layouts,
		View: r.View, Rescan: o.Rescan, EnqueueAll: r.EnqueueAll,
	})
	r.Orders = orders.New(orders.Options{
		Layouts: o.Layouts, Ledger: o.Ledger, PVs: r.PVs, Foreign: r.Foreign, Publishing: &r.publishing,
		View: r.View, Now: o.Now, RetiredChanged: o.RetiredChanged,
		Verdict:  func(path Path) health.Verdict { return o.Health.Verdict(string(path)) },
		NodeName: func() string { return r.node.Load().Name },
		Pause:    func(ctx context.Context, class string) decide.Pause { return o.Pauses.Read(ctx, class, false) },
		Read: func(ctx context.Context, name string) error {
			_, err := r.Read(ctx, name)
			return err
		},
	})
	return r
}

// SetNode tells of the Node object, or of its successor.
func (r *Reconciler) SetNode(n Node) { r.node.Store(&n) }

// SetListFull tells whether the Node's list of retired volumes is out of room.
func (r *Reconciler) SetListFull(full bool) {
	if was := r.listFull.Swap(full); was && !full {
		r.EnqueueAll()
	}
}

// View is the last scan, or nil before the first.
func (r *Reconciler) View() *nodeview.View { return r.view.Load() }

// SetView takes a new scan, and asks for a pass wherever it may matter.
func (r *Reconciler) SetView(v *nodeview.View) {
	r.Schedule.SetLimits(v.Config.Wiping.Parallel, v.Config.Wiping.Bandwidth)
	r.Retired.PlaceWholeDisks(v)
	r.Orders.TimeRawSets(v)
	v.Shares = share.Allot(v, r.PVs, r.Ledger)
	old := r.view.Swap(v)
	if old == nil || old.Config != v.Config {
		r.EnqueueAll()
		if old == nil {
			return
		}
	}
	changed := v.ChangedSince(old)
	if len(changed) > 0 {
		r.enqueueRaw()
	}
	for _, path := range changed {
		was := old.Places[path]
		firstLook := errors.Is(was.Err, discovery.ErrPending)
		if !firstLook && !was.Holds(v.Places[path].Volume.Identity) {
			r.Foreign.Renew(path)
		}
		r.Enqueue(path)
		r.enqueueOverlapping(old.Places[path].Volume.Identity)
		r.enqueueOverlapping(v.Places[path].Volume.Identity)
	}
	for path, place := range v.Places {
		if v.Shares[path].Differs(old.Shares[path]) || place.Volume.SectorsWritten != old.Places[path].Volume.SectorsWritten {
			r.Enqueue(path)
		}
	}
	for _, pv := range r.PVs.All() {
		// The hardware of a volume that is not at its path can come and go unseen by any entry.
		if !v.Places[marks.PathOf(pv.PV)].Holds(pv.Identity) {
			r.timeAbsence(pv.PV.UID, v.Presence(marks.PathOf(pv.PV), pv.Identity, v.Hardware.Find))
			r.Enqueue(marks.PathOf(pv.PV))
		} else {
			r.timeAbsence(pv.PV.UID, discovery.Present)
		}
	}
	r.RetiredChanged()
}

// Paths lists every path that has an entry, a PV or a PV in the ledger.
func (r *Reconciler) Paths() map[Path]struct{} {
	paths := map[Path]struct{}{}
	for path := range r.View().Places {
		paths[path] = struct{}{}
	}
	for _, pv := range r.PVs.All() {
		paths[marks.PathOf(pv.PV)] = struct{}{}
	}
	for _, record := range r.Ledger.All() {
		if record.PV.Path != "" {
			paths[Path(record.PV.Path)] = struct{}{}
		}
	}
	return paths
}

// Discovered reports whether every entry has a PV, or a reason for having none.
func (r *Reconciler) Discovered() bool {
	for path, place := range r.View().Places {
		if place.Class != nil && r.explained.get(path) == "" && len(r.PVs.At(path)) == 0 {
			return false
		}
	}
	return true
}

// EnqueueAll asks for a pass over every path.
func (r *Reconciler) EnqueueAll() {
	for path := range r.Paths() {
		r.Enqueue(path)
	}
}

func (r *Reconciler) enqueueOverlapping(id discovery.Identity) {
	for _, path := range r.View().Overlapping(id) {
		r.Enqueue(path)
	}
	for _, pv := range r.PVs.Overlapping(id) {
		r.Enqueue(marks.PathOf(pv.PV))
	}
}
