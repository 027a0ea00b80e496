package reconcile

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
)

func TestAPauseOnEitherNameOfARenamedClassApplies(t *testing.T) {
	s := &step{view: &nodeview.View{Config: config.Default()}}
	s.seen.PV = &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{StorageClassName: "old"}}
	s.seen.Class = &config.Class{Name: "new"}
	for paused, applies := range map[string]bool{"old": true, "new": true, "other": false} {
		pauses := map[string]decide.Pause{paused: {Why: "it is paused"}}
		if got := s.pauseBy(func(class string) decide.Pause { return pauses[class] }); got.Set() != applies {
			t.Errorf("a pause on the class %s gives %+v", paused, got)
		}
	}
}
