package plugin

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/rollcall"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// callRoll looks for the agents' pods. If the user may not see them, it finds none,
// and only the other signs of a silent agent apply.
func (p *Plugin) callRoll(ctx context.Context, node string) rollcall.Roll {
	roll, _ := rollcall.Call(ctx, p.cluster.CoreV1(), node)
	return roll
}

func newTarget(pv *corev1.PersistentVolume) target {
	return target{Volume: volume.FromPV(pv), pv: pv}
}

// nodeState is what Kubernetes knows of a volume's Node. One that cannot be read counts as up.
type nodeState int

const (
	nodeUp nodeState = iota
	nodeDown
	nodeGone
)

func stateOf(node *corev1.Node) nodeState {
	if rollcall.Down(node) {
		return nodeDown
	}
	return nodeUp
}

// targetOf is newTarget, with a look at whether the PV's agent is at work.
func (p *Plugin) targetOf(ctx context.Context, pv *corev1.PersistentVolume) target {
	t, state := newTarget(pv), nodeUp
	if node, err := p.api.Node(ctx, t.Node); err == nil {
		state = stateOf(node)
	} else if apierrors.IsNotFound(err) {
		state = nodeGone
	}
	t.weigh(p.callRoll(ctx, t.Node), state)
	return t
}

// weigh notes why the marks on the target's PV may be stale, and what its agent cannot ask for.
func (t *target) weigh(roll rollcall.Roll, node nodeState) {
	switch node {
	case nodeGone:
		t.NodeGone, t.Stale = true, "the Node "+t.Node+" is gone"
	case nodeDown:
		t.NodeDown, t.Stale = true, "the Node "+t.Node+" is NotReady"
	case nodeUp:
		t.Stale = discovery.Printable(roll.Silence(t.pv, t.Node, time.Now()))
	}
	t.Attention = t.Needs()
}

// warnOfSilence gives each reason once.
func (p *Plugin) warnOfSilence(volumes []Volume) {
	var told []string
	for _, v := range volumes {
		if v.Stale != "" && !slices.Contains(told, v.Stale) {
			told = append(told, v.Stale)
			p.console.warn(fmt.Sprintf("health and state may be stale where %s. For the next step: %s", v.Stale, p.shell.Plugin("describe", v.Name)))
		}
	}
}
