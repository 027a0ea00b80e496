package marks_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func TestNamesAreUpstreams(t *testing.T) {
	for _, c := range []struct{ entry, node, class, want string }{
		{"mount1", "test-node", "sc1", "local-pv-aaaafef5"},
		{"symlink2", "test-node", "sc2", "local-pv-226458a3"},
		{"disk1", "10.0.0.5", "fast", "local-pv-cece319"}, // not padded
	} {
		if got := marks.Name(c.entry, c.node, c.class); got != c.want {
			t.Errorf("%+v gave %s", c, got)
		}
	}
	if marks.Name("ab", "c", "d") != marks.Name("a", "bc", "d") || marks.LongName("ab", "c", "d") == marks.LongName("a", "bc", "d") {
		t.Error("the long name does not resolve a collision")
	}
}

func TestCapacityIsRoundedAsUpstreamDoes(t *testing.T) {
	for size, want := range map[int64]string{13<<30 - 1: "12Gi", 10 << 30: "10Gi", 10000<<20 - 1: "9999Mi", 10<<20 - 1: "10485759", 12345: "12345"} {
		if got := marks.Capacity(size).String(); got != want {
			t.Errorf("%d gave %s, want %s", size, got, want)
		}
	}
}

func TestAnotherNodesPVIsNeverOurs(t *testing.T) {
	const uid = "0badc0de-0000-4000-8000-000000000000"
	for _, c := range []struct {
		owner, hostname string
		ours            bool
	}{
		{marks.Owner("db", uid), "db.example", true},
		{marks.Owner("db", ""), "db.example", true},
		{marks.Owner("db-2", uid), "db.example", false},
		{marks.Owner("db-"+uid, ""), "other", false},
		{"", "db.example", false},
	} {
		pv := &corev1.PersistentVolume{}
		pv.Spec.Local, pv.Spec.NodeAffinity = &corev1.LocalVolumeSource{}, marks.Affinity(c.hostname, nil)
		if marks.SetAnnotation(pv, marks.AnnProvisionedBy, c.owner); marks.BelongsTo(pv, "db", "db.example") != c.ours {
			t.Errorf("%+v", c)
		}
	}
}

func TestTaints(t *testing.T) {
	reserved := corev1.ObjectReference{Namespace: "ns", Name: "db"}
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{ClaimRef: &reserved}}
	marks.SetTaints(pv, marks.Taints{marks.Cordoned})
	marks.SetTaints(pv, marks.TaintsOf(pv).With(marks.DiskFailed))
	if ref := pv.Spec.ClaimRef; ref.Name != "tainted_DiskFailed" || ref.UID != "" || marks.TaintsOf(pv).String() != "DiskFailed,Cordoned" {
		t.Errorf("tainted, it is %+v", pv)
	}
	if len(validation.IsDNS1123Subdomain(pv.Spec.ClaimRef.Name)) == 0 {
		t.Error("a claim can have the taint's name")
	}

	forged := pv.DeepCopy()
	forged.Annotations[marks.AnnSavedClaim] = `{"name":"db","uid":"an order to wipe"}`
	if marks.SetTaints(forged, nil); forged.Spec.ClaimRef != nil {
		t.Errorf("a saved claim with a UID was restored: %+v", forged.Spec.ClaimRef)
	}
	if marks.SetTaints(pv, nil); *pv.Spec.ClaimRef != reserved || len(pv.Annotations)+len(pv.Labels) > 0 {
		t.Errorf("lifted, it is %+v", pv)
	}

	pv.Spec.ClaimRef.UID = "uid"
	if marks.SetTaints(pv, marks.Taints{marks.DiskFailed}); pv.Spec.ClaimRef.Name != "db" {
		t.Errorf("a claimed PV was tainted: %+v", pv)
	}
}

func FuzzAnyTextMakesAValidLabel(f *testing.F) {
	f.Add("SAMSUNG MZQL2 \x1b[31m/é")
	f.Add(strings.Repeat("a", 62) + " b")
	f.Fuzz(func(t *testing.T, text string) {
		if problems := validation.IsValidLabelValue(marks.LabelValue(text)); len(problems) > 0 {
			t.Error(problems)
		}
	})
}

func TestLongNodeNamesGetDistinctLabels(t *testing.T) {
	a, b := marks.NodeLabel(strings.Repeat("n", 70)+"a"), marks.NodeLabel(strings.Repeat("n", 70)+"b")
	if a == b || len(validation.IsValidLabelValue(a)) > 0 {
		t.Errorf("got %s and %s", a, b)
	}
}
