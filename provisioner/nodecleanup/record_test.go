package nodecleanup

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
)

func TestAnOfferedVolumeWithResidueLeavesUnwiped(t *testing.T) {
	for residue, want := range map[bool]diskrecord.Outcome{false: diskrecord.Unused, true: diskrecord.Unwiped} {
		pv := &corev1.PersistentVolume{}
		pv.Spec.Local = &corev1.LocalVolumeSource{}
		pvmeta.SetLabel(pv, pvmeta.LabelState, string(pvmeta.StateOffered))
		pvmeta.SetJSON(pv, pvmeta.AnnLineage, &pvmeta.Lineage{Residue: residue})
		if got := (&controller{}).departure(pv, "node").Outcome; got != want {
			t.Errorf("residue: %t; the outcome is %s, want %s", residue, got, want)
		}
	}
}
