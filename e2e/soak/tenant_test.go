package soak_test

import (
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// Unlike the lab's verbs, everything here outlasts a failed API call: the step
// is simply taken again in the next turn.

type stage int

const (
	vacant stage = iota
	claiming
	// released waits for the wipe's delay, and for a pause that came before the release.
	released
	// forgotten had no tenant when etcd was restored.
	forgotten
	// From here on the volume holds data that nothing may touch.
	displaced // it had a tenant when etcd was restored
	occupied
	retained
	reserved // it was rescued, and waits for its claim
)

// volume is one entry, and the tenant that it has or waits for.
type volume struct {
	entry string
	plant func()
	// holds tells whether any of the planted data is there, and whether all is.
	holds  func() (some, all bool)
	plain  *disk.Disk // Set if the disk can be replaced.
	faulty *disk.Faulty
	healAt time.Time

	stage stage
	claim string
	until time.Time
	// underPause and regretted describe the last release.
	underPause, regretted bool
	// retiring is the PV after which the disk is to be replaced.
	retiring types.UID
}

func newVolume(n *lab.Node, entry string, kind int) *volume {
	switch kind {
	case 0:
		n.MountedDisk(entry)
		return &volume{
			entry: entry,
			plant: func() { n.WriteSecret(entry) },
			holds: func() (bool, bool) { return n.HasSecret(entry), n.HasSecret(entry) },
		}
	case 1:
		d := n.FaultyDisk(entry, disk.Size(4*disk.MiB))
		return &volume{entry: entry, faulty: d, plant: d.Fill, holds: canariesOn(d.Disk)}
	default:
		return newPlainVolume(n, entry)
	}
}

func newPlainVolume(n *lab.Node, entry string) *volume {
	d := n.Disk(entry, disk.Size(4*disk.MiB))
	return &volume{entry: entry, plain: d, plant: d.Fill, holds: canariesOn(d)}
}

func canariesOn(d *disk.Disk) func() (some, all bool) {
	return func() (bool, bool) { left := d.Canaries(); return left > 0, left == d.Size() }
}

func (v *volume) heal() {
	if !v.healAt.IsZero() {
		v.faulty.Heal()
		v.healAt = time.Time{}
	}
}

// turn gives each volume one step, and counts those that are offered and vacant.
func (s *soak) turn(admit bool) (free int) {
	list, err := s.Cluster.Client.CoreV1().PersistentVolumes().List(s.t.Context(), metav1.ListOptions{})
	if err != nil {
		return 0
	}
	pvs := map[string]*corev1.PersistentVolume{}
	for i, pv := range list.Items {
		pvs[s.Path(s.EntryOf(&pv))] = &list.Items[i]
	}
	s.attendRetired(pvs)
	for _, v := range s.volumes {
		if time.Now().After(v.healAt) {
			v.heal()
		}
		switch pv := pvs[s.Path(v.entry)]; {
		case pv == nil && v.stage >= occupied:
			s.t.Fatalf("the PV of %s is gone from under its tenant", v.entry)
		case pv == nil:
		case v.stage == forgotten || v.stage == displaced:
			s.recoverFromRestore(v, pv)
		case v.stage == vacant && pv.Spec.ClaimRef == nil && !admit:
			s.checkClean(v)
			free++
		default:
			s.step(v, pv)
		}
	}
	return free
}

func (s *soak) step(v *volume, pv *corev1.PersistentVolume) {
	ref := pv.Spec.ClaimRef
	switch {
	case v.stage == vacant && ref == nil:
		v.stage, v.claim = claiming, fmt.Sprintf("%s-%d", v.entry, rand.Uint32())
	case v.stage == claiming && ref == nil:
		s.claim(v.claim, pv.Name)
	case v.stage == claiming && ref.Name == v.claim && pv.Status.Phase == corev1.VolumeBound && v.healAt.IsZero():
		s.checkClean(v)
		v.plant()
		v.stage, v.until = occupied, time.Now().Add(rand.N(10*time.Second))
	case v.stage == released:
		s.awaitWipe(v, pv)
	case v.stage < occupied && pv.Status.Phase == corev1.VolumeBound && (v.stage == vacant || ref.Name != v.claim):
		s.deleteClaim(ref.Name) // a restore brought it back
	case v.stage < occupied:
		s.attend(pv)
	case v.stage == reserved && pv.Status.Phase != corev1.VolumeBound:
		s.claim(v.claim, pv.Name)
	case v.stage == reserved:
		s.checkIntact(v)
		v.stage, v.until = occupied, time.Now().Add(wipeDelay)
		s.Rescues++
	case time.Now().Before(v.until):
	case v.stage == occupied:
		s.release(v, pv)
	case s.checkIntact(v) && pv.Status.Phase == corev1.VolumeReleased:
		v.stage = vacant // the admin now approves the wipe
		s.Cycles, s.Retains = s.Cycles+1, s.Retains+1
	}
}

// release keeps one volume in ten by the policy Retain, has one sound disk in
// ten replaced, and regrets one release in five. A failed disk would keep a
// rescued tenant out, so the faulty ones are never regretted.
func (s *soak) release(v *volume, pv *corev1.PersistentVolume) {
	s.checkIntact(v)
	keeps := pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
	retires, now := v.retiring == pv.UID, time.Now()
	// No call is cut off in flight, since this goroutine also restarts the API server.
	switch {
	case !keeps && !retires && rand.N(10) == 0:
		s.patch(pv, `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
	case !keeps && !retires && v.plain != nil && !s.willRestore && rand.N(10) == 0:
		if s.patch(pv, fmt.Sprintf(`{"metadata":{"annotations":{"diskwarden.io/retire-on-release":%q}}}`, pv.UID)) {
			v.retiring = pv.UID
		}
	case !s.deleteClaim(v.claim):
	case keeps:
		v.stage, v.until = retained, now.Add(3*time.Second)
	case retires: // that wipe has no delay
		v.stage = vacant
		s.Cycles++
	default:
		v.stage, v.until, v.underPause, v.regretted = released, now.Add(wipeDelay), s.paused, v.faulty == nil && rand.N(5) == 0
	}
}

// awaitWipe reads the clock after the data, so a slow machine cannot make a loss of a wipe that was due.
func (s *soak) awaitWipe(v *volume, pv *corev1.PersistentVolume) {
	_, all := v.holds()
	switch due := !v.underPause && time.Now().After(v.until); {
	case due:
		v.stage = vacant
		s.Cycles, s.Delays = s.Cycles+1, s.Delays+1
	case !all:
		s.checkIntact(v)
		v.stage = vacant
	case v.regretted:
		s.rescue(v, pv)
	}
}

func (s *soak) deleteClaim(name string) bool {
	err := s.Cluster.Client.CoreV1().PersistentVolumeClaims(s.Name).Delete(s.t.Context(), name, metav1.DeleteOptions{})
	return err == nil || apierrors.IsNotFound(err)
}

func (s *soak) checkClean(v *volume) {
	if some, _ := v.holds(); some {
		s.Leaks++
		s.t.Errorf("%s was offered with the last tenant's data", v.entry)
	}
}

func (s *soak) checkIntact(v *volume) bool {
	_, all := v.holds()
	if !all {
		s.Losses++
		s.t.Errorf("%s has lost data in stage %d", v.entry, v.stage)
	}
	return all
}

func (s *soak) claim(name, pv string) {
	_, _ = s.Cluster.Client.CoreV1().PersistentVolumeClaims(s.Name).Create(s.t.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, StorageClassName: &s.Name, VolumeName: pv,
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}},
		},
	}, metav1.CreateOptions{})
}

func (s *soak) patch(pv *corev1.PersistentVolume, patch string) bool {
	_, err := s.Cluster.Client.CoreV1().PersistentVolumes().Patch(s.t.Context(), pv.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err == nil
}
