package nodecleanup

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

func volumeOn(name, disk string, health pvmeta.Health, failure pvmeta.Failure) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{StorageClassName: "fast"}}
	pv.Name, pv.UID = name, types.UID(name)
	pvmeta.SetLabel(pv, pvmeta.LabelHealth, string(health))
	pvmeta.SetAnnotation(pv, pvmeta.AnnFailure, string(failure))
	pvmeta.SetJSON(pv, pvmeta.AnnDisks, []pvmeta.Disk{{ID: disk}})
	return pv
}

func failuresAt(now *time.Time) *failures {
	return &failures{classes: []string{"fast"}, now: func() time.Time { return *now }, broken: map[types.UID]failure{}}
}

func TestOnlyAnUnbrokenObservedFailureKeepsItsTime(t *testing.T) {
	start := time.Unix(1e9, 0)
	failed := volumeOn("a", "d", pvmeta.Failed, pvmeta.FailureObserved)
	for name, c := range map[string]struct {
		between *corev1.PersistentVolume
		keeps   bool
	}{
		"still failed":       {failed, true},
		"missing":            {volumeOn("a", "d", pvmeta.Missing, ""), true},
		"healthy":            {volumeOn("a", "d", pvmeta.Healthy, ""), false},
		"unknown":            {volumeOn("a", "d", pvmeta.Unknown, ""), false},
		"only predicted":     {volumeOn("a", "d", pvmeta.Failed, pvmeta.FailurePredicted), false},
		"by an older agent":  {volumeOn("a", "d", pvmeta.Failed, ""), false},
		"under another name": {volumeOn("b", "d", pvmeta.Missing, ""), false},
	} {
		now := start
		f := failuresAt(&now)
		f.OnAdd(failed, true)
		now = now.Add(time.Minute)
		f.OnUpdate(failed, c.between)
		f.OnUpdate(c.between, failed)
		if since, _ := f.of(failed); since.Equal(start) != c.keeps {
			t.Errorf("%s: broken since %v after the start", name, since.Sub(start))
		}
	}
}

func TestFailuresAreTogetherByDiskClassAndTime(t *testing.T) {
	now := time.Unix(1e9, 0)
	f := failuresAt(&now)
	f.OnAdd(volumeOn("long ago", "d0", pvmeta.Missing, ""), false)
	now = now.Add(2 * failureWindow)

	mine, elsewhere, dealtWith := volumeOn("a", "d1", pvmeta.Missing, ""), volumeOn("b", "d2", pvmeta.Missing, ""), volumeOn("c", "d3", pvmeta.Missing, "")
	elsewhere.Spec.StorageClassName = "slow"
	dealtWith.Spec.ClaimRef, dealtWith.Status.Phase = &corev1.ObjectReference{UID: "1"}, corev1.VolumeReleased
	for _, pv := range []*corev1.PersistentVolume{mine, elsewhere, dealtWith, volumeOn("same disk", "d1", pvmeta.Missing, "")} {
		f.OnAdd(pv, true)
	}
	f.OnUpdate(dealtWith, dealtWith)
	if _, together := f.of(mine); together != 1 {
		t.Errorf("%d failures, want its own alone", together)
	}
	now = now.Add(failureWindow / 2)
	f.OnAdd(volumeOn("later", "d4", pvmeta.Missing, ""), false)
	if _, together := f.of(mine); together != 2 {
		t.Errorf("%d failures, want 2", together)
	}
}

func TestLostDisksStayTogetherWhenTheirFreePVsAreRemoved(t *testing.T) {
	now := time.Unix(1e9, 0)
	f := failuresAt(&now)
	bound, free, other := volumeOn("a", "d1", pvmeta.Missing, ""), volumeOn("b", "d2", pvmeta.Missing, ""), volumeOn("c", "d3", pvmeta.Missing, "")
	for _, pv := range []*corev1.PersistentVolume{bound, free, other} {
		f.OnAdd(pv, false)
	}
	now = now.Add(2 * failureWindow)
	f.OnDelete(free)
	f.OnDelete(other)
	if _, together := f.of(bound); together != 3 {
		t.Errorf("%d failures, want all 3", together)
	}
	back := volumeOn("b", "d2", pvmeta.Healthy, "")
	back.UID = "successor"
	f.OnAdd(back, false)
	if _, together := f.of(bound); together != 2 {
		t.Errorf("%d failures once a disk is back, want 2", together)
	}
	if f.OnDelete(bound); len(f.broken) > 0 {
		t.Errorf("old failures are kept for ever: %v", f.broken)
	}
}

func TestTheCacheKeepsWhatTellsABrokenDisk(t *testing.T) {
	renamed := volumeOn("a", "d", pvmeta.Missing, "")
	pvmeta.SetLabel(renamed, pvmeta.LabelAttention, string(pvmeta.NeedsRelinkApproval))
	for pv, broken := range map[*corev1.PersistentVolume]bool{
		renamed:                                false,
		volumeOn("b", "d", pvmeta.Missing, ""): true,
		volumeOn("c", "d", pvmeta.Failed, pvmeta.FailureObserved):  true,
		volumeOn("d", "d", pvmeta.Failed, pvmeta.FailurePredicted): false,
	} {
		if _, err := slim(pv); err != nil || pvmeta.Broken(pv) != broken {
			t.Errorf("in the cache %s is broken: %t, want %t (%v)", pv.Name, pvmeta.Broken(pv), broken, err)
		}
	}
}

func TestTenantsFilesystemsDoNotCountAgainstADisk(t *testing.T) {
	f := failuresAt(new(time.Unix(1e9, 0)))
	dead, stopped := volumeOn("a", "d1", pvmeta.Missing, ""), volumeOn("b", "d2", pvmeta.Failed, pvmeta.FailureOfTenant)
	for _, pv := range []*corev1.PersistentVolume{dead, stopped, volumeOn("c", "d3", pvmeta.Failed, pvmeta.FailureOfTenant)} {
		f.OnAdd(pv, false)
	}
	for pv, want := range map[*corev1.PersistentVolume]int{dead: 1, stopped: 3} {
		if _, together := f.of(pv); together != want {
			t.Errorf("%s has failed as one of %d, want %d", pv.Name, together, want)
		}
	}
}
