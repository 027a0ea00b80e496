package reconcile_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvcache"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

const discoveryDir = "/mnt/disks"

type claimUID = types.UID

// disk is a modelled disk, with the truth about it.
type disk struct {
	serial string
	// id is set for a volume of a layout.
	id discovery.Identity
	part
	pulled      bool
	failedSince time.Time
	grown       int64
	// user is the claim whose pod has the disk, or "host".
	user claimUID
	// data is who wrote what the disk holds. A sample does not find hidden data.
	data   claimUID
	hidden bool
	writes int
	// strayWrites counts what an admin has written to it while it was offered.
	strayWrites int64
	// owners are the claim that wrote the data, and those that were bound to it since.
	owners []claimUID
	hadPV  bool
	// recorded: the ledger has a record of the disk, and that names recordedClaim.
	recorded      bool
	recordedClaim claimUID
	// onlyPVKnows: the ledger may lack the data. restoredOver: the PV may.
	onlyPVKnows, restoredOver bool
	// forgotten: neither the ledger nor a PV is sure to know of this data.
	forgotten bool
	// accepted: an admin chose to offer this data.
	accepted bool
	// absentWhenAsked is the answer that the agent last got from the kernel.
	absentWhenAsked bool
}

func (d *disk) identity() discovery.Identity {
	if d.id.Disk != (discovery.DiskID{}) {
		return d.id
	}
	return discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{Model: "m", Serial: d.serial}}}
}

// node models the hardware, the probes and the cleaner.
type node struct {
	*world
	disks   []*disk
	links   map[string]*disk
	tracked map[string]*disk
	// madeFor has the disks of PVs that the agent did not make.
	madeFor    map[types.UID]*disk
	everLinked map[*disk]bool
	// named saves decoding an identity at each step.
	named map[string]*disk
}

func (n *node) diskOf(id discovery.Identity) *disk {
	for _, d := range n.disks {
		if d.identity().Region == id.Region {
			return d
		}
	}
	return nil
}

func (n *node) diskOfPV(p *pv) *disk {
	text := p.Annotations[marks.AnnIdentity]
	if text == "" {
		return n.madeFor[p.UID]
	}
	if n.named[text] == nil {
		n.named[text] = n.diskOf(marks.JSON[discovery.Identity](p, marks.AnnIdentity))
	}
	return n.named[text]
}

func (n *node) at(path string) *disk {
	if d := n.links[path[len(discoveryDir)+1:]]; d != nil && !d.pulled && n.layouts.opens(d) {
		return d
	}
	return nil
}

// scan is a snapshot, which goes stale as a real one does.
func (n *node) scan() (map[string]discovery.Listing, hardware) {
	var listing discovery.Listing
	built := n.manager.survey()
	for _, name := range slices.Sorted(maps.Keys(n.links)) {
		d, entry := n.links[name], discovery.Entry{Name: name}
		if n.everLinked[d] = true; d.pulled || d.stack != nil && !n.layouts.opens(d) {
			entry.Err = errors.New("the link leads nowhere")
		} else {
			entry.Volume = discovery.Volume{Path: discoveryDir + "/" + name, Identity: d.identity(), Size: 1<<30 + d.grown}
		}
		if d.user != "" || n.layouts.held(d) {
			entry.Volume.Holders = []discovery.Holder{{Use: "it is mapped", Remedy: "wait"}}
		}
		listing.Entries = append(listing.Entries, entry)
	}
	return map[string]discovery.Listing{discoveryDir: listing}, hardware{n.snapshot(), built}
}

type hardware struct {
	snapshot
	layouts []layout.Status
}

func (h hardware) Layouts() []layout.Status       { return h.layouts }
func (hardware) CannotPrepare(layout.Shape) error { return nil }

// snapshot has the disks and volumes that are on the node.
type snapshot map[discovery.Region]bool

func (n *node) snapshot() snapshot {
	present := snapshot{}
	for _, d := range n.disks {
		present[d.identity().Region] = !d.pulled
	}
	return present
}

func (s snapshot) Find(id discovery.Identity) discovery.Presence {
	if id.IsZero() {
		return discovery.Undecidable
	}
	if s[id.Region] {
		return discovery.Present
	}
	for _, below := range id.Hardware() {
		if s[discovery.Region{Disk: below}] {
			return discovery.Reshaped
		}
	}
	return discovery.Absent
}
func (snapshot) Bay(*discovery.BlockDevice) discovery.Bay           { return discovery.Bay{} }
func (snapshot) Deselected(discovery.Entry, *config.Class) bool     { return false }
func (snapshot) Lookalikes(discovery.Identity) []discovery.Identity { return nil }
func (snapshot) Drives(discovery.Identity) []discovery.Volume       { return nil }
func (snapshot) OtherNamespaces(discovery.DiskID) int               { return 0 }
func (snapshot) Dead(discovery.Identity) string                     { return "" }
func (snapshot) LastingName(*discovery.BlockDevice) string          { return "" }
func (snapshot) HoldsSystem(*discovery.BlockDevice) bool            { return false }

func (n *node) Find(id discovery.Identity) discovery.Presence {
	if id.IsZero() {
		return discovery.Undecidable
	}
	// A volume of a layout is gone with any one of its disks.
	for _, d := range n.disks {
		if d.stack != nil && d.identity().Overlaps(id) {
			d.absentWhenAsked = !d.stack.complete()
		} else if d.identity().Region == id.Region {
			d.absentWhenAsked = d.pulled
		}
	}
	return n.snapshot().Find(id)
}

func (n *node) Light(*discovery.BlockDevice, bool) error { return discovery.ErrNoLED }

// open makes the checks of discovery.Open.
func (n *node) open(v discovery.Volume) (*disk, error) {
	switch d := n.at(v.Path); {
	case d == nil || !d.identity().Matches(v.Identity):
		return nil, discovery.ErrOtherVolume
	case d.user != "":
		return nil, discovery.ErrInUse
	default:
		return d, nil
	}
}

func (n *node) Inspect(ctx context.Context, v discovery.Volume, how reconcile.Inspection) (decide.Findings, error) {
	d, err := n.open(v)
	if how.Shared && errors.Is(err, discovery.ErrInUse) {
		d, err = n.at(v.Path), nil
	}
	if err != nil {
		return decide.Findings{}, err
	}
	content := cleaner.Content{Clean: (d.data == "" || d.hidden && how.Depth == cleaner.Sample) && (!how.Encrypted || how.Depth == cleaner.Sample), Found: "data"}
	content.Clean = content.Clean && d.label == nil
	return decide.Findings{Content: content, Written: n.Written(v)}, n.pause(ctx)
}

// Written moves only with the writes that go round Kubernetes. The others are left
// uncounted, as after a reboot, so that the count cannot hide a fault of the witnesses.
func (n *node) Written(v discovery.Volume) discovery.Written {
	return discovery.Written{Boot: "boot", Sectors: n.diskOf(v.Identity).strayWrites}
}

// Wipe pauses between its steps, so that anything can happen there.
func (n *node) Wipe(ctx context.Context, v discovery.Volume, plan cleaner.Plan, begin func() error) (usage.Evidence, error) {
	d, err := n.open(v)
	if err == nil {
		err = begin()
	}
	if err == nil && plan.BurnIn != nil {
		err = n.readBeforeBurnIn(ctx, d, plan)
	}
	order, writes := n.running.orders[v.Path], 0
	if d != nil {
		writes = d.writes
	}
	for part := int64(1); part <= 2 && err == nil; part++ {
		if err = n.pause(ctx); err == nil && (d.pulled || n.chance("wipe fails", 15)) {
			err = errors.New("input/output error")
		}
		if err == nil {
			n.brakes.agentErases(d, v.Path)
			n.judge.agentErases(d, order)
			n.layouts.overwritten(d)
			d.hidden = true // the signatures go first
			err = plan.Save(cleaner.Checkpoint{Offset: part})
		}
	}
	if err == nil && d.user != "" {
		err = discovery.ErrInUse
	}
	if err == nil && d.writes != writes {
		err = cleaner.ErrNotVerified
	}
	if err != nil {
		return nil, err
	}
	if d.data != "" {
		n.tally.wipes++
	}
	d.data, d.accepted = "", false
	n.layouts.sync()
	return evidence{v.Identity, cleaner.LevelClear}, nil
}

func (n *node) readBeforeBurnIn(ctx context.Context, d *disk, plan cleaner.Plan) error {
	switch err := n.pause(ctx); {
	case err != nil:
		return err
	case d.data != "" || d.label != nil:
		n.tally.burnInsOnData++
		return &cleaner.NotBlankError{Found: "data"}
	case n.chance("it fails its burn-in", 5):
		return &cleaner.UnfitError{Cause: cleaner.ErrNotVerified}
	default:
		n.tally.burnIns++
		return plan.BurnIn()
	}
}

type evidence struct {
	volume discovery.Identity
	level  cleaner.Level
}

func (e evidence) Report() cleaner.Report       { return cleaner.Report{Level: e.level} }
func (evidence) Remains() string                { return "" }
func (evidence) Unchecked() string              { return "" }
func (e evidence) Identity() discovery.Identity { return e.volume }

func (*node) Identify(string) discovery.Identity { return discovery.Identity{} }

func (n *node) Track(key string, v discovery.Volume, use health.Use) {
	// A drive may still be erasing itself, and would then refuse the first probe.
	paused := n.agent != nil && slices.ContainsFunc(n.agent.PVs.At(reconcile.Path(key)), func(k pvcache.Known) bool { return k.PV.Annotations[marks.AnnPaused] != "" })
	if n.tracked[key] == nil && use != health.Wiping && !paused && n.agent != nil && len(n.agent.Schedule.Wipes()) == 0 {
		if wipe := n.agent.Ledger.Lookup(v.Identity).Wipe; !wipe.Began.IsZero() && !wipe.Done() {
			n.t.Fatalf("%s is probed as usual, though its wipe was interrupted", key)
		}
	}
	n.tracked[key] = n.diskOf(v.Identity)
}
func (n *node) Lost(key string, _ discovery.Identity) { delete(n.tracked, key) }
func (n *node) Forget(key string)                     { delete(n.tracked, key) }

func (n *node) Verdict(key string) health.Verdict {
	switch d := n.tracked[key]; {
	case d == nil:
		return health.Verdict{}
	case d.failedSince.IsZero():
		return health.Verdict{State: health.Healthy, Probed: true}
	default:
		return health.Verdict{State: health.Failed, Probed: true, Condemned: true, Since: d.failedSince}
	}
}

func (n *node) Accept(key string) error {
	n.setFailed(n.tracked[key], time.Time{})
	return nil
}

func (*node) MediaCounts(context.Context, string) health.MediaCounts { return nil }

func (n *node) FailBurnIn(key, _ string) error {
	if n.tracked[key] == nil {
		return errors.New("it cannot be reached")
	}
	n.setFailed(n.tracked[key], n.now)
	return nil
}

func (n *node) setFailed(d *disk, since time.Time) {
	d.failedSince = since
	for key, tracked := range n.tracked {
		if tracked == d {
			n.enqueue(key)
		}
	}
}

type noJobs struct{}

func (noJobs) Unfinished(string, marks.WipeID) string             { return "" }
func (noJobs) Settle(context.Context, string, marks.WipeID) error { return nil }
func (noJobs) Cleaner(*pv, marks.WipeID, *config.Class, []corev1.Toleration) cleaner.External {
	return nil
}
