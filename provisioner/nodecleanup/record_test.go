package nodecleanup

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

func TestOutcomeOfAnOfferedVolumeFollowsItsLineage(t *testing.T) {
	for lineage, want := range map[pvmeta.Lineage]diskrecord.Outcome{
		{}: diskrecord.Unused, {HeldData: true}: diskrecord.VolumeWiped, {HeldData: true, Residue: true}: diskrecord.Unwiped,
	} {
		pv := &corev1.PersistentVolume{}
		pv.Spec.Local = &corev1.LocalVolumeSource{}
		pvmeta.SetLabel(pv, pvmeta.LabelState, string(pvmeta.StateOffered))
		pvmeta.SetJSON(pv, pvmeta.AnnLineage, &lineage)
		if got := (&controller{}).departure(pv, "node").Outcome; got != want {
			t.Errorf("with %+v the outcome is %s, want %s", lineage, got, want)
		}
	}
}
