package plugin

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/agentstatus"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// callRoll looks for the agents' pods. If the user may not see them, it finds none,
// and only the other signs of a silent agent apply.
func (p *Plugin) callRoll(ctx context.Context, node string) agentstatus.Roll {
	roll, _ := agentstatus.Call(ctx, p.API.Typed.CoreV1(), node)
	return roll
}

// newTarget has only the signs of a silent agent that the PV itself shows.
func newTarget(pv *corev1.PersistentVolume) Target {
	t := Target{Volume: volume.FromPV(pv), PV: pv}
	t.Stale = agentstatus.Lag(pv, t.Node, time.Now())
	return t
}

// TargetOf is newTarget, with a look at whether the PV's agent is at work.
func (p *Plugin) TargetOf(ctx context.Context, pv *corev1.PersistentVolume) Target {
	t, state := newTarget(pv), agentstatus.NodeUp
	if node, err := p.API.Node(ctx, t.Node); err == nil {
		state = agentstatus.StateOf(node)
	} else if apierrors.IsNotFound(err) {
		state = agentstatus.NodeGone
	}
	weigh(&t.Volume, p.callRoll(ctx, t.Node), state)
	return t
}

// weigh adds the other signs that the marks on a PV may be stale, and what its agent cannot ask for.
func weigh(v *Volume, roll agentstatus.Roll, node agentstatus.NodeState) {
	v.NodeGone, v.NodeDown = node == agentstatus.NodeGone, node == agentstatus.NodeDown
	v.Stale = discovery.Printable(cmp.Or(node.Silence(v.Node), roll.Absence(v.Node), v.Stale))
	v.Attention = v.Needs()
}

// warnOfSilence gives each reason once.
func (p *Plugin) warnOfSilence(volumes []Volume) {
	told := map[string]bool{}
	for _, v := range volumes {
		if v.Stale != "" && !told[v.Stale] {
			told[v.Stale] = true
			p.Console.Warn(fmt.Sprintf("health and state may be stale where %s. For the next step: %s", v.Stale, p.Shell.Plugin("describe", v.Name)))
		}
	}
}
