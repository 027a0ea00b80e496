package soak_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// wipeDelay is the class's wipe.delay.
const wipeDelay = 2 * time.Second

// attend is an admin who gives up data only where the PV asks for that, or where
// a restore has brought back the rescue of a tenant who has since left. A PV that
// is kept for such a tenant, though it is clean, is opened as its status says.
func (s *soak) attend(pv *corev1.PersistentVolume) {
	var approval lab.Approval
	switch ref, attention := pv.Spec.ClaimRef, pv.Labels["diskwarden.io/attention"]; {
	case ref.UID == "" && strings.HasPrefix(pv.Annotations["diskwarden.io/status"], "Clean, and reserved"):
		s.patch(pv, fmt.Sprintf(`{"metadata":{"resourceVersion":%q},"spec":{"claimRef":null}}`, pv.ResourceVersion))
		s.AdminSteps++
		return
	case attention == "ApproveWipe", ref.Namespace == s.Name && ref.UID == "":
		approval = lab.Wipe
	case attention == "ReplaceDisk" && strings.Contains(pv.Annotations["diskwarden.io/taints"], "HoldsData"):
		approval = lab.Retire
	default:
		return
	}
	if pv.Annotations[string(approval)] == "" {
		s.patch(pv, fmt.Sprintf(`{"metadata":{"resourceVersion":%q,"annotations":{%q:%q}}}`, pv.ResourceVersion, approval, pv.UID))
		s.AdminSteps++
	}
}

// pauseNowAndThen begins or ends a pause of the node, when its time has come.
func (s *soak) pauseNowAndThen() {
	switch {
	case time.Now().Before(s.pauseChangesAt):
	case s.paused:
		s.resume()
	case s.annotatePause(`"soak"`):
		s.paused, s.pauseChangesAt = true, time.Now().Add(wipeDelay+rand.N(2*time.Second))
		s.Pauses++
	}
}

// resume first checks that nothing which was released during the pause has been touched.
func (s *soak) resume() {
	if !s.paused {
		return
	}
	for _, v := range s.volumes {
		if v.stage == released && v.underPause {
			s.checkIntact(v)
		}
		v.underPause = false
	}
	s.Until("the pause is lifted", func() bool { return s.annotatePause("null") })
	s.paused, s.pauseChangesAt = false, time.Now().Add(rand.N(20*time.Second))
}

func (s *soak) annotatePause(value string) bool {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"diskwarden.io/pause":%s}}}`, value)
	_, err := s.Cluster.Client.CoreV1().Nodes().Patch(s.t.Context(), s.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err == nil
}

// rescue races the agent for a released volume, with the write that the plugin
// makes. If it wins, all the data must be there for a new claim of the old name.
func (s *soak) rescue(v *volume, pv *corev1.PersistentVolume) {
	if pv.Status.Phase == corev1.VolumeReleased && pv.DeletionTimestamp == nil && pv.Annotations["diskwarden.io/wiping"] == "" &&
		s.patch(pv, fmt.Sprintf(`{"metadata":{"resourceVersion":%q},"spec":{"claimRef":{"uid":null,"resourceVersion":null}}}`, pv.ResourceVersion)) {
		v.stage = reserved
	}
}

// attendRetired swaps the disks that were meant to retire, and takes the others back.
func (s *soak) attendRetired(pvs map[string]*corev1.PersistentVolume) {
	nodes := s.Cluster.Client.CoreV1().Nodes()
	node, err := nodes.Get(s.t.Context(), s.Name, metav1.GetOptions{})
	var retired []struct {
		ID    string
		PVUID types.UID
	}
	if err != nil || json.Unmarshal([]byte(node.Annotations["diskwarden.io/retired"]), &retired) != nil || node.Annotations["diskwarden.io/unretire"] != "" {
		return
	}
	for _, entry := range retired {
		i := slices.IndexFunc(s.volumes, func(v *volume) bool { return v.retiring == entry.PVUID })
		switch {
		case i < 0:
			node.Annotations["diskwarden.io/unretire"] = entry.ID
		case !s.willRestore && pvs[s.Path(s.volumes[i].entry)] == nil:
			s.replace(s.volumes[i])
		}
	}
	if node.Annotations["diskwarden.io/unretire"] != "" {
		if _, err := nodes.Update(s.t.Context(), node, metav1.UpdateOptions{}); err == nil {
			s.AdminSteps++
		}
	}
}

// replace pulls a disk that is said to be safe to pull, and puts a new one in its place.
func (s *soak) replace(v *volume) {
	s.checkClean(v)
	s.Unlink(v.entry)
	v.plain.Pull()
	*v = *newPlainVolume(s.Node, v.entry)
	s.Replacements++
}

// restoreEtcd lets tenants come and go, and then has etcd forget them.
func (s *soak) restoreEtcd() {
	s.healAll()
	s.resume()
	snapshot := s.Cluster.Snapshot(s.t)
	s.willRestore = true
	for end := time.Now().Add(2*wipeDelay + rand.N(6*time.Second)); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		s.turn(true)
	}
	// A tenant whom neither etcd nor the agent knows of is beyond the promises.
	s.Until("the agent has seen every tenant", func() bool {
		return !slices.ContainsFunc(s.PVs(), func(pv corev1.PersistentVolume) bool {
			return pv.Status.Phase == corev1.VolumeBound && pv.Labels["diskwarden.io/state"] != "Bound"
		})
	})
	s.Cluster.Restore(s.t, snapshot)
	s.willRestore = false
	for _, v := range s.volumes {
		switch v.stage {
		case claiming:
		case vacant, released:
			v.stage = forgotten
		default:
			v.stage = displaced
		}
		v.until = time.Now().Add(lab.Settle)
	}
	s.Restores++
}

// recoverFromRestore ends a tenancy that etcd may have lost. The PV can come
// back offered, and must then be withdrawn before long. Where it comes back with
// an earlier claim, that claim's release must not wipe the later tenant's data.
func (s *soak) recoverFromRestore(v *volume, pv *corev1.PersistentVolume) {
	ref := pv.Spec.ClaimRef
	switch some, _ := v.holds(); {
	case ref == nil && some && time.Since(v.until) < patience:
	case ref == nil:
		s.checkClean(v)
		if v.stage == displaced {
			s.checkIntact(v)
		}
		v.stage = vacant
	case v.stage == forgotten:
		v.stage = vacant
	case ref.Name == v.claim && pv.Status.Phase == corev1.VolumeBound:
		v.stage = occupied
	case pv.Status.Phase == corev1.VolumeBound:
		s.deleteClaim(ref.Name)
		v.until = time.Now().Add(lab.Settle)
	case time.Now().Before(v.until):
	case ref.Name == v.claim && ref.UID == "":
		v.stage = reserved
	case ref.Name == v.claim && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		v.stage = vacant // the restore undid a rescue, so the tenant's own release stands
	default:
		s.checkIntact(v)
		v.stage = vacant
	}
}
