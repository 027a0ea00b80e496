package controller

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func volumeOn(name, disk string, health marks.Health, failure marks.Failure) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{StorageClassName: "fast"}}
	pv.Name, pv.UID = name, types.UID(name)
	marks.SetLabel(pv, marks.LabelHealth, string(health))
	marks.SetAnnotation(pv, marks.AnnFailure, string(failure))
	marks.SetJSON(pv, marks.AnnDisks, []marks.Disk{{ID: disk}})
	return pv
}

func inCache(pv *corev1.PersistentVolume) *volume { return volumeOf(pv, nil) }

func failuresAt(now *time.Time) *failures {
	return &failures{classes: []string{"fast"}, now: func() time.Time { return *now }, broken: map[types.UID]failure{}}
}

func TestOnlyAnUnbrokenObservedFailureKeepsItsTime(t *testing.T) {
	start := time.Unix(1e9, 0)
	failed := volumeOn("a", "d", marks.Failed, marks.FailureObserved)
	for name, c := range map[string]struct {
		between *corev1.PersistentVolume
		keeps   bool
	}{
		"still failed":       {failed, true},
		"missing":            {volumeOn("a", "d", marks.Missing, ""), true},
		"healthy":            {volumeOn("a", "d", marks.Healthy, ""), false},
		"unknown":            {volumeOn("a", "d", marks.Unknown, ""), false},
		"only predicted":     {volumeOn("a", "d", marks.Failed, marks.FailurePredicted), false},
		"by an older agent":  {volumeOn("a", "d", marks.Failed, ""), false},
		"under another name": {volumeOn("b", "d", marks.Missing, ""), false},
	} {
		now := start
		f := failuresAt(&now)
		f.OnAdd(inCache(failed), true)
		now = now.Add(time.Minute)
		f.OnUpdate(inCache(failed), inCache(c.between))
		f.OnUpdate(inCache(c.between), inCache(failed))
		if since, _ := f.of(failed); since.Equal(start) != c.keeps {
			t.Errorf("%s: broken since %v after the start", name, since.Sub(start))
		}
	}
}

func TestFailuresAreTogetherByDiskClassAndTime(t *testing.T) {
	now := time.Unix(1e9, 0)
	f := failuresAt(&now)
	f.OnAdd(inCache(volumeOn("long ago", "d0", marks.Missing, "")), false)
	now = now.Add(2 * failureWindow)

	mine, elsewhere, dealtWith := volumeOn("a", "d1", marks.Missing, ""), volumeOn("b", "d2", marks.Missing, ""), volumeOn("c", "d3", marks.Missing, "")
	elsewhere.Spec.StorageClassName = "slow"
	dealtWith.Spec.ClaimRef, dealtWith.Status.Phase = &corev1.ObjectReference{UID: "1"}, corev1.VolumeReleased
	for _, pv := range []*corev1.PersistentVolume{mine, elsewhere, dealtWith, volumeOn("same disk", "d1", marks.Missing, "")} {
		f.OnAdd(inCache(pv), true)
	}
	f.OnUpdate(inCache(dealtWith), inCache(dealtWith))
	if _, together := f.of(mine); together != 1 {
		t.Errorf("%d failures, want its own alone", together)
	}
	now = now.Add(failureWindow / 2)
	f.OnAdd(inCache(volumeOn("later", "d4", marks.Missing, "")), false)
	if _, together := f.of(mine); together != 2 {
		t.Errorf("%d failures, want 2", together)
	}
}

func TestLostDisksStayTogetherWhenTheirFreePVsAreRemoved(t *testing.T) {
	now := time.Unix(1e9, 0)
	f := failuresAt(&now)
	bound, free, other := volumeOn("a", "d1", marks.Missing, ""), volumeOn("b", "d2", marks.Missing, ""), volumeOn("c", "d3", marks.Missing, "")
	for _, pv := range []*corev1.PersistentVolume{bound, free, other} {
		f.OnAdd(inCache(pv), false)
	}
	now = now.Add(2 * failureWindow)
	f.OnDelete(inCache(free))
	f.OnDelete(inCache(other))
	if _, together := f.of(bound); together != 3 {
		t.Errorf("%d failures, want all 3", together)
	}
	back := volumeOn("b", "d2", marks.Healthy, "")
	back.UID = "successor"
	f.OnAdd(inCache(back), false)
	if _, together := f.of(bound); together != 2 {
		t.Errorf("%d failures once a disk is back, want 2", together)
	}
	if f.OnDelete(inCache(bound)); len(f.broken) > 0 {
		t.Errorf("old failures are kept for ever: %v", f.broken)
	}
}

func TestTheCacheKeepsWhatTellsABrokenDisk(t *testing.T) {
	renamed := volumeOn("a", "d", marks.Missing, "")
	marks.SetLabel(renamed, marks.LabelAttention, string(marks.NeedsRelinkApproval))
	for pv, broken := range map[*corev1.PersistentVolume]bool{
		renamed:                               false,
		volumeOn("b", "d", marks.Missing, ""): true,
		volumeOn("c", "d", marks.Failed, marks.FailureObserved):  true,
		volumeOn("d", "d", marks.Failed, marks.FailurePredicted): false,
	} {
		if got := marks.Broken(inCache(pv).pv()); got != broken {
			t.Errorf("in the cache %s is broken: %t, want %t", pv.Name, got, broken)
		}
	}
}

func TestTenantsFilesystemsDoNotCountAgainstADisk(t *testing.T) {
	f := failuresAt(new(time.Unix(1e9, 0)))
	dead, stopped := volumeOn("a", "d1", marks.Missing, ""), volumeOn("b", "d2", marks.Failed, marks.FailureOfTenant)
	for _, pv := range []*corev1.PersistentVolume{dead, stopped, volumeOn("c", "d3", marks.Failed, marks.FailureOfTenant)} {
		f.OnAdd(inCache(pv), false)
	}
	for pv, want := range map[*corev1.PersistentVolume]int{dead: 1, stopped: 3} {
		if _, together := f.of(pv); together != want {
			t.Errorf("%s has failed as one of %d, want %d", pv.Name, together, want)
		}
	}
}
