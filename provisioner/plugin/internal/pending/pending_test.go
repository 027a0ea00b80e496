package pending

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// fitting has a claim, its pod, and that many volumes which fit.
func fitting(volumes int) Facts {
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	f := Facts{
		Claim: &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "data"}},
		Class: &storagev1.StorageClass{Provisioner: "kubernetes.io/no-provisioner", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)},
		Pods:  []*placement.Pod{{Name: "db-0", Claims: []string{"data"}}}, PodsKnown: true,
		Stock: volume.Stock{PVs: map[string]*corev1.PersistentVolume{}, Nodes: map[string]*corev1.Node{"n": {ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"host": "n"}}}}},
	}
	f.Claim.Spec.StorageClassName, f.Claim.Spec.Resources.Requests = new("fast"), size
	for i := range volumes {
		v := volume.Volume{Name: fmt.Sprint("pv-", i), Node: "n", Class: "fast", Status: "Its status."}
		f.Stock.Volumes = append(f.Stock.Volumes, v)
		f.Stock.PVs[v.Name] = &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{StorageClassName: "fast", Capacity: size}}
	}
	return f
}

func TestEachCauseIsTold(t *testing.T) {
	type v = volume.Volume
	progress := volume.Progress{SecondsLeft: 90, MovedAt: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	mine, theirs := volume.Claim{Namespace: "team", Name: "data", Released: true}, &volume.Claim{Namespace: "other", Name: "data"}
	elsewhere := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "host", Operator: "In", Values: []string{"m"}}}}},
	}}}}
	for _, c := range []struct {
		want    string
		reason  Reason
		arrange func(*Facts, *v)
	}{
		{"has yet to bind it", Fits, func(*Facts, *v) {}},
		{"the scheduler says: no cpu.", Fits, func(f *Facts, _ *v) { f.Pods[0].Unschedulable = "no cpu." }},
		{"No pod uses the claim", Fits, func(f *Facts, _ *v) { f.Pods[0].Finished = true }},
		{"sets nodeName", Fits, func(f *Facts, _ *v) { f.Pods[0].Node = "n" }},
		{"claim log has no volume either", Fits, func(f *Facts, _ *v) { f.Others = []Other{{Name: "log"}} }},
		{"has yet to bind it", Fits, func(f *Facts, v *v) { v.ReservedFor = &mine }},
		{"has yet to bind it", Fits, func(f *Facts, _ *v) { f.Class.VolumeBindingMode, f.Stock.Nodes["n"].Spec.Unschedulable = nil, true }},
		{`"until":"2030-01-01T00:01:30Z"`, Reading, func(_ *Facts, v *v) { v.Taints, v.Check = marks.Taints{marks.HoldsData}, &progress }},
		{`"until":"2030-01-01T00:01:30Z"`, Wiping, func(_ *Facts, v *v) { v.Claim, v.Wipe = &mine, &volume.Wipe{Progress: progress} }},
		{"tainted HoldsData,Cordoned (Its status)", Tainted, func(_ *Facts, v *v) { v.Taints, v.Check = marks.Taints{marks.HoldsData, marks.Cordoned}, &progress }},
		{"released by team/data", Released, func(_ *Facts, v *v) { v.Claim, v.Wipe = &mine, &volume.Wipe{Retire: true} }},
		{"rescue pv-0", Released, func(_ *Facts, v *v) { v.Claim, v.State = &mine, marks.StateRetained }},
		{"kept for the claim other/data", Reserved, func(_ *Facts, v *v) { v.ReservedFor = theirs }},
		{"n is cordoned", WrongNode, func(f *Facts, _ *v) { f.Stock.Nodes["n"].Spec.Unschedulable = true }},
		{"its Node is gone", WrongNode, func(f *Facts, _ *v) { clear(f.Stock.Nodes) }},
		{"other claim log keeps it off n", WrongNode, func(f *Facts, _ *v) { f.Others = []Other{{"log", elsewhere}} }},
		{`asks for 1Gi","it is being wiped`, TooSmall, func(f *Facts, v *v) { f.Stock.PVs[v.Name].Spec.Capacity, v.Wipe = nil, &volume.Wipe{} }},
		{"volumeMode", Mismatch, func(f *Facts, _ *v) { f.Claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) }},
		{"Bound to another claim", Taken, func(_ *Facts, v *v) { v.Claim = theirs }},
		{"no PV of the class fast.", "", func(_ *Facts, v *v) { v.Class = "slow" }},
		{"whose volumes csi makes", "", func(f *Facts, v *v) { v.Class, f.Class.Provisioner = "slow", "csi" }},
		{"names no StorageClass", "", func(f *Facts, _ *v) { f.Claim.Spec.StorageClassName = nil }},
		{"asks for the PV other by name", "", func(f *Facts, _ *v) { f.Claim.Spec.VolumeName = "other" }},
		{"has lost its PV", "", func(f *Facts, _ *v) { f.Claim.Status.Phase = corev1.ClaimLost }},
		{"is being deleted", "", func(f *Facts, _ *v) { f.Claim.DeletionTimestamp = &metav1.Time{} }},
	} {
		f := fitting(1)
		c.arrange(&f, &f.Stock.Volumes[0])
		d := Explain(f, nil)
		var reason Reason
		if len(d.Misses) > 0 {
			reason = d.Misses[0].Reason
		}
		if said, err := json.Marshal(d); err != nil || reason != c.reason || !strings.Contains(string(said), c.want) {
			t.Errorf("want %s and %q in %s (%v)", c.reason, c.want, said, err)
		}
	}
}

func TestOnlyTheNearestOfManyAreNamed(t *testing.T) {
	f := fitting(1000)
	for i := range f.Stock.Volumes {
		f.Stock.Volumes[i].Wipe = &volume.Wipe{Progress: volume.Progress{SecondsLeft: int64(999 - i), MovedAt: time.Now()}}
	}
	groups := Explain(f, nil).Misses
	if len(groups) != 1 || groups[0].Count != 1000 || len(groups[0].Nearest) != named || groups[0].Nearest[0].Name != "pv-998" {
		t.Errorf("got %+v", groups)
	}
}
