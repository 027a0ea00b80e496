package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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

func newTarget(pv *corev1.PersistentVolume) Target {
	return Target{Volume: volume.FromPV(pv), PV: pv}
}

// TargetOf is newTarget, with a look at whether the PV's agent is at work.
func (p *Plugin) TargetOf(ctx context.Context, pv *corev1.PersistentVolume) Target {
	t, state := newTarget(pv), agentstatus.NodeUp
	if node, err := p.API.Node(ctx, t.Node); err == nil {
		state = agentstatus.StateOf(node)
	} else if apierrors.IsNotFound(err) {
		state = agentstatus.NodeGone
	}
	t.weigh(p.callRoll(ctx, t.Node), state)
	return t
}

// weigh notes why the marks on the target's PV may be stale, and what its agent cannot ask for.
func (t *Target) weigh(roll agentstatus.Roll, node agentstatus.NodeState) {
	t.NodeGone, t.NodeDown = node == agentstatus.NodeGone, node == agentstatus.NodeDown
	t.Stale = cmp.Or(node.Silence(t.Node), discovery.Printable(roll.Silence(t.PV, t.Node, time.Now())))
	t.Attention = t.Needs()
}

// warnOfSilence gives each reason once.
func (p *Plugin) warnOfSilence(volumes []Volume) {
	var told []string
	for _, v := range volumes {
		if v.Stale != "" && !slices.Contains(told, v.Stale) {
			told = append(told, v.Stale)
			p.Console.Warn(fmt.Sprintf("health and state may be stale where %s. For the next step: %s", v.Stale, p.Shell.Plugin("describe", v.Name)))
		}
	}
}
