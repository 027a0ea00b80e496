package controller

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func TestOutcomeOfAnOfferedVolumeFollowsItsLineage(t *testing.T) {
	for lineage, want := range map[marks.Lineage]diskrecord.Outcome{
		{}: diskrecord.Unused, {HeldData: true}: diskrecord.VolumeWiped, {HeldData: true, Residue: true}: diskrecord.Unwiped,
	} {
		pv := &corev1.PersistentVolume{}
		pv.Spec.Local = &corev1.LocalVolumeSource{}
		marks.SetLabel(pv, marks.LabelState, string(marks.StateOffered))
		marks.SetJSON(pv, marks.AnnLineage, &lineage)
		if got := (&controller{}).departure(pv, "node").Outcome; got != want {
			t.Errorf("with %+v the outcome is %s, want %s", lineage, got, want)
		}
	}
}
