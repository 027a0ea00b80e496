package reconcile

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/metrics"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// leaving is a node whose one volume leaves service. It stands for the API server too.
type leaving struct {
	Cluster
	r        *Reconciler
	pv       *corev1.PersistentVolume
	writeErr error
}

func (l *leaving) GetPV(context.Context, string) (*corev1.PersistentVolume, error) { return l.pv, nil }
func (*leaving) Event(*corev1.PersistentVolume, decide.Event)                      {}

func (l *leaving) DeletePV(context.Context, decide.Warrant) error {
	l.pv = nil
	return nil
}

func newLeaving(t *testing.T) *leaving {
	l := &leaving{pv: &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv", UID: "uid", Finalizers: []string{marks.Finalizer}}}}
	l.pv.Spec.Local = &corev1.LocalVolumeSource{Path: "/mnt/fast/a"}
	log := slog.New(slog.DiscardHandler)
	book, err := ledger.Open(t.TempDir(), func(path string, text []byte) error {
		if l.writeErr != nil {
			return l.writeErr
		}
		return ledger.WriteDurably(path, text)
	}, log)
	testdisk.Must(t, err)
	t.Cleanup(func() { testdisk.Must(t, book.Close()) })
	l.r = New(Options{Cluster: l, Ledger: book, Log: log, Metrics: metrics.New(prometheus.NewRegistry()), Now: time.Now, Enqueue: func(Path) {}, RetiredChanged: func() {}})
	l.r.SetNode(Node{Name: "node"})
	return l
}

func (l *leaving) remove(ctx context.Context) error {
	s := &step{Reconciler: l.r, path: marks.PathOf(l.pv)}
	s.seen.PV = l.pv
	return s.act(ctx, decide.Decision{Action: decide.Remove, Departure: decide.Departure{Reason: diskrecord.Retired}})
}

func TestAPVStaysUntilItsDiskRecordIsStored(t *testing.T) {
	l := newLeaving(t)
	l.writeErr = syscall.ENOSPC
	if err := l.remove(t.Context()); !errors.Is(err, syscall.ENOSPC) || l.pv == nil {
		t.Fatalf("with a full ledger it gives %v, and the PV is gone: %t", err, l.pv == nil)
	}
	l.writeErr = nil
	if err := l.remove(t.Context()); err != nil || l.pv != nil || len(l.r.Ledger.Outbox()) != 1 {
		t.Errorf("with room it gives %v and the records %+v, and the PV is gone: %t", err, l.r.Ledger.Outbox(), l.pv == nil)
	}
}

// The cache is empty here, as after a restart, so only the live read can tell.
func TestADiskRecordIsSentOnlyOnceItsPVHasEnded(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*leaving)
		sent   bool
	}{
		"the PV is there":                 {func(*leaving) {}, false},
		"it is deleted, and still held":   {func(l *leaving) { l.pv.DeletionTimestamp = new(metav1.Now()) }, false},
		"only another finalizer holds it": {func(l *leaving) { l.pv.DeletionTimestamp, l.pv.Finalizers = new(metav1.Now()), []string{"other"} }, true},
		"another PV has its name":         {func(l *leaving) { l.pv.UID = "next" }, true},
		"it is gone":                      {func(l *leaving) { l.pv = nil }, true},
	} {
		l, sent := newLeaving(t), false
		testdisk.Must(t, l.r.Ledger.Post(diskrecord.Describe(l.pv, "node", time.Now())))
		c.change(l)
		err := l.r.Deliver(t.Context(), func(context.Context, diskrecord.Spec) error { sent = true; return nil })
		if _, kept := l.r.Ledger.Posted("uid"); err != nil || sent != c.sent || kept == sent {
			t.Errorf("%s: the record is sent: %t, and kept: %t (%v)", name, sent, kept, err)
		}
	}
}

func TestARecordOfAnUnusedDiskIsVoidOnceAClaimHasHadIt(t *testing.T) {
	gone := decide.Departure{Reason: diskrecord.DiskGone}
	used := ledger.Record{Usage: usage.New()}.After(usage.Claimed)
	for name, c := range map[string]struct {
		then decide.Decision
		want []diskrecord.Outcome
	}{
		"the claim has it":        {decide.Decision{Action: decide.Keep, Record: used}, nil},
		"it leaves with the data": {decide.Decision{Action: decide.LetGo, Record: used, Departure: gone}, []diskrecord.Outcome{diskrecord.Unwiped}},
		"no claim came":           {decide.Decision{Action: decide.Keep}, []diskrecord.Outcome{diskrecord.Unused}},
	} {
		l := newLeaving(t)
		l.pv.DeletionTimestamp = new(metav1.Now())
		unused := diskrecord.Describe(l.pv, "node", time.Now())
		unused.Reason, unused.Outcome = diskrecord.DiskGone, diskrecord.Unused
		testdisk.Must(t, l.r.Ledger.Post(unused))

		s := &step{Reconciler: l.r, path: marks.PathOf(l.pv)}
		s.seen.PV = l.pv
		testdisk.Must(t, s.settleDeparture(c.then))
		var got []diskrecord.Outcome
		for _, record := range l.r.Ledger.Outbox() {
			got = append(got, record.Outcome)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: the records say %v, and should say %v", name, got, c.want)
		}
	}
}
