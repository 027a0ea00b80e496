package reconcile

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/schedule"
)

// span is a map that lies on the disks own and other. The PV of other is Released, and has an intent.
type span struct {
	*stripeNode
	view              *nodeview.View
	own, other, layer *discovery.BlockDevice
}

func newSpan(t *testing.T) *span {
	device := func(name string, minor uint32, kind discovery.DeviceKind, id discovery.DiskID) *discovery.BlockDevice {
		return &discovery.BlockDevice{Name: name, Num: discovery.DevNum{Major: 8, Minor: minor}, Kind: kind, Region: discovery.Region{Disk: id}}
	}
	s := &span{
		stripeNode: newStripeNode(t), view: &nodeview.View{Config: config.Default(), Places: map[Path]nodeview.Place{}},
		own:   device("sda", 1, discovery.KindDisk, discovery.DiskID{WWID: "naa.a"}),
		other: device("sdb", 2, discovery.KindDisk, discovery.DiskID{WWID: "naa.b"}),
		layer: device("dm-0", 3, discovery.KindMapper, discovery.DiskID{DMUUID: "LVM-a", Slot: "dm/vg-lv"}),
	}
	s.layer.Below, s.own.Above, s.other.Above = []*discovery.BlockDevice{s.own, s.other}, []*discovery.BlockDevice{s.layer}, []*discovery.BlockDevice{s.layer}
	s.list(s.own)
	s.list(s.other)
	s.r.view.Store(s.view)
	s.pv = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "other", UID: "other-uid", ResourceVersion: "1"}}
	s.pv.Spec.Local, s.pv.Spec.ClaimRef = &corev1.LocalVolumeSource{Path: "/mnt/sdb"}, &corev1.ObjectReference{Name: "db", UID: "claim"}
	s.pv.Status.Phase = corev1.VolumeReleased
	marks.SetJSON(s.pv, marks.AnnIdentity, s.other.Identity())
	marks.SetJSON(s.pv, marks.AnnWiping, &marks.Intent{ID: "wipe"})
	return s
}

func (s *span) list(d *discovery.BlockDevice) {
	path := Path("/mnt/" + d.Name)
	s.view.Set(path, nodeview.Place{Class: &config.Class{}, Entry: discovery.Entry{Name: d.Name, Volume: discovery.Volume{Identity: d.Identity(), Device: d}}})
}

func (s *span) decided(action decide.Action, readAt time.Time) {
	(&step{Reconciler: s.r, readAt: readAt, seen: decide.Observation{PV: s.pv}}).noteWipeConfirmed(decide.Decision{Action: action})
}

func TestAnOverlayGoesOnlyIfEachVolumeBelowItIsBeingWiped(t *testing.T) {
	prepared := func(s *span, d *discovery.BlockDevice) {
		s.view.Layouts = []layout.Status{{Layout: layout.Layout{Members: []discovery.Identity{d.Identity()}}}}
	}
	for name, c := range map[string]struct {
		// since happens after a live read has confirmed the other volume's wipe.
		since         func(*span)
		stays, awaits string
	}{
		"nothing":                       {since: func(*span) {}},
		"a decision from memory agrees": {since: func(s *span) { s.decided(decide.Wipe, time.Time{}) }},
		"a later decision waits":        {since: func(s *span) { s.decided(decide.Keep, time.Time{}) }, awaits: "other"},
		"only memory says so again": {since: func(s *span) {
			s.now = s.now.Add(schedule.ConfirmationLifetime)
			s.decided(decide.StandBy, time.Time{})
		}, awaits: "other"},
		"its intent is taken off":   {since: func(s *span) { delete(s.pv.Annotations, marks.AnnWiping) }, awaits: "other"},
		"it is bound":               {since: func(s *span) { s.pv.Status.Phase = corev1.VolumeBound }, stays: "the Bound PV other"},
		"its entry goes":            {since: func(s *span) { s.view.Set("/mnt/sdb", nodeview.Place{}) }, stays: "sdb, which has no PV"},
		"its PV is another disk's":  {since: func(s *span) { s.other.Disk.WWID = "naa.c"; s.list(s.other) }, stays: "sdb, which has no PV"},
		"the map is given an entry": {since: func(s *span) { s.list(s.layer) }, stays: "is a volume itself"},
		"the map is the agent's":    {since: func(s *span) { s.layer.Disk.Slot = "dm/prepared-0123456789ab-1" }, stays: "the agent prepared"},
		"the disk is in a layout":   {since: func(s *span) { prepared(s, s.own) }, stays: "sda, which the agent has prepared"},
		"the other disk is":         {since: func(s *span) { prepared(s, s.other) }, stays: "sdb, which the agent has prepared"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSpan(t)
			s.decided(decide.StandBy, s.now)
			c.since(s)
			if _, err := s.r.PVs.Ask(s.pv.Name, func() (*corev1.PersistentVolume, error) { return s.pv, nil }); err != nil {
				t.Fatal(err)
			}
			got := s.r.judgeOverlay(s.view, s.own)
			if got.Names != "" && strings.Contains(got.Stays, c.stays) && (got.Stays == "") == (c.stays == "") && got.Awaits == c.awaits {
				return
			}
			t.Errorf("got %+v, want it to stay for %q and to await %q", got, c.stays, c.awaits)
		})
	}
}

func TestAWipeEndsOnlyAfterAScanThatIsNewerThanItsOverlay(t *testing.T) {
	s := newSpan(t)
	scans := 0
	s.r.Rescan = func() {
		scans++
		s.r.view.Store(&nodeview.View{Places: s.view.Places, ScannedAt: s.now.Add(time.Duration(scans-1) * time.Second)})
	}
	if s.r.outlastOverlay(t.Context(), &wipeJob{pv: s.pv}); scans != 2 {
		t.Errorf("it ended after %d scans, of which only the second began after the wipe", scans)
	}
}
