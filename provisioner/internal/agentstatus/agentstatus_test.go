package agentstatus

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func TestSilence(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		pods  map[string]bool
		state marks.State
		age   time.Duration
		want  string
	}{
		"its pod is Ready":        {map[string]bool{"n": true}, marks.StateBound, time.Hour, ""},
		"agents run outside pods": {nil, marks.StateBound, time.Hour, ""},
		"its pod is not Ready":    {map[string]bool{"n": false}, marks.StateBound, time.Hour, "not Ready"},
		"only others have a pod":  {map[string]bool{"other": true}, marks.StateBound, time.Hour, "no agent's pod"},
		"it was bound just now":   {nil, marks.StateOffered, time.Second, ""},
		"it was bound long ago":   {map[string]bool{"n": true}, marks.StateOffered, time.Hour, "has not noticed"},
	} {
		pv := &corev1.PersistentVolume{Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound, LastPhaseTransitionTime: &metav1.Time{Time: now.Add(-c.age)}}}
		marks.SetLabel(pv, marks.LabelState, string(c.state))
		if got := (Roll{ready: c.pods}).Silence(pv, "n", now); (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAReadyObserverDoesNotStandInForAnAgent(t *testing.T) {
	observer := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n"}}
	observer.Name, observer.Labels = "observer", map[string]string{"diskwarden.io/component": "agent", "pod-template-generation": "1", labelObserver: "true"}
	observer.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	roll, err := Call(t.Context(), fake.NewClientset(observer).CoreV1(), "n")
	if got := roll.Silence(&corev1.PersistentVolume{}, "n", time.Now()); err != nil || !strings.Contains(got, "only observes") {
		t.Errorf("got %q and %v", got, err)
	}
}
