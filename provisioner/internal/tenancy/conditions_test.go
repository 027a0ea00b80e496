package tenancy

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
)

// The proof has no watch that lags. Before Kubernetes 1.29 only the watch can show that a PV had no claim.
func TestAPVThatIsLeavingDoesNotWaitForTheWatch(t *testing.T) {
	for name, c := range map[string]struct {
		deleted   *metav1.Time
		watch     Watch
		unwatched bool
	}{
		"it stays, and the watch is behind":      {nil, Behind, false},
		"it is deleted, and the watch is behind": {&metav1.Time{}, Behind, true},
		"it is deleted, and the watch saw all":   {&metav1.Time{}, Unbroken, false},
	} {
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "2", DeletionTimestamp: c.deleted}}
		pv.Status.Phase = corev1.VolumeAvailable
		s := &step{Sighting{PV: pv, Watch: c.watch}, Outcome{Record: ledger.Record{PV: ledger.Link{Version: "1"}}}, false}
		if got := s.unwatched(); got != c.unwatched {
			t.Errorf("%s: it is unwatched: %t", name, got)
		}
	}
}
