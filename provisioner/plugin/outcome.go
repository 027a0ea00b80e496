package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Reasons of the agent's events. Package decide builds only on Linux.
const (
	reasonRefused = "ApprovalRefused"
	reasonWiped   = "VolumeWiped"
)

// eventLag is how long an event may trail the change that it is about.
const eventLag = 10 * time.Second

// waitGroup is what the waits of one command share.
type waitGroup struct {
	several bool
	// quiet leaves it to the command to say whether a disk may be pulled.
	quiet bool
	// moved is when a wipe last made progress, in Unix seconds. While one does,
	// the others may only be waiting for their turn.
	moved atomic.Int64
}

// approvalWait tells how one approval ends. It reports success only on the
// agent's word: a PV that is merely gone may have been deleted by hand.
type approvalWait struct {
	*Plugin
	approval Approval
	asked    Volume
	group    *waitGroup
	// earlier holds how often each event had happened before the approval.
	earlier map[types.UID]int32

	// wipe is the last that the PV showed.
	wipe   *volume.Wipe
	status string
	// tenths is how far the wipe was when that was last told.
	tenths int64
	// spent is when the approval was first seen gone.
	spent time.Time
}

func (w *approvalWait) noteEarlierEvents(ctx context.Context) {
	events, _ := w.API.Events(ctx, w.asked.UID) // then the later reads fail too
	w.earlier = map[types.UID]int32{}
	for _, event := range events {
		w.earlier[event.UID] = event.Count
	}
}

func (w *approvalWait) run(ctx context.Context, pv *corev1.PersistentVolume) error {
	w.status = w.asked.Status
	defer func() { _ = w.Console.write(w.Console.ErrOut, "") }() // ends the bar's line
	var last sight
	err := w.follow(ctx, pv, func(s sight) (bool, error) {
		last = s
		return w.look(ctx, s)
	})
	switch {
	case errors.Is(err, ErrNoAnswer):
		return fmt.Errorf("%w; to withdraw it: %s", err, w.Shell.Kubectl("annotate", "pv", pv.Name, string(w.approval)+"-"))
	case err != nil:
		return err
	case w.approval == Removal:
		w.Console.Say(pv.Name + " is removed.")
	case w.approval == Reuse, w.approval == Relink:
		w.Console.Say(pv.Name + ": " + last.Status)
	default:
		return w.reportWipe(ctx, last)
	}
	return nil
}

func (w *approvalWait) look(ctx context.Context, s sight) (done bool, err error) {
	pending := s.Approved(w.approval)
	if !pending && w.spent.IsZero() {
		w.spent = time.Now()
	}
	if !pending && s.Wipe != nil && s.Underway(w.approval) {
		if w.group.several && w.wipe != nil && *w.wipe != *s.Wipe {
			w.group.moved.Store(time.Now().Unix())
		}
		w.wipe = s.Wipe
	}
	reached := s.Health != volume.Missing && s.Health != volume.Unknown
	switch {
	case s.gone && (w.approval == Removal || w.wipe != nil):
		return true, nil
	case s.gone:
		return false, fmt.Errorf("the PV %s was deleted before the approval had its effect", s.Name)
	case s.State == marks.StateRemoving && s.silent:
		return false, w.stuck("is not removed yet", s)
	case w.approval == Relink && !pending && reached:
		return true, nil
	case s.Paused != "" && w.approval != Relink:
		return false, w.stuck("waits for a pause to end; the request stands", s)
	case s.stalled && time.Since(time.Unix(w.group.moved.Load(), 0)) > stallLimit:
		return false, w.stuck("has not moved for a long time; the request stands", s)
	case pending:
		return false, w.lookAtPending(s)
	case w.wipe != nil:
		return w.lookAtWipe(s)
	case w.approval == Reuse && w.asked.Bound() && !s.ClaimInDoubt:
		return true, nil
	case w.approval == Reuse && s.Claim == nil && !s.Taints.Has(w.asked.Taints.Shown()):
		return true, nil
	default:
		return false, w.explainSpent(ctx, s)
	}
}

func (w *approvalWait) lookAtPending(s sight) error {
	// A removal stays on the PV for the absence grace, and meanwhile the agent only takes
	// off its call for attention.
	if w.approval == Removal && s.Attention == "" {
		w.tell(s.Status)
	} else if s.silent {
		return w.NoAnswer(s.Node)
	}
	return nil
}

func (w *approvalWait) lookAtWipe(s sight) (done bool, err error) {
	clean := s.Claim == nil && s.State != marks.StateWiping && !s.Taints.Has(marks.HoldsData)
	standsStill := s.Claim != nil || s.Attention != "" || s.silent
	switch {
	case s.Wipe == nil && clean:
		return true, nil
	case s.Bound(), s.Wipe == nil && standsStill:
		return false, w.stuck("is not wiped, as its wipe was stopped", s)
	case s.Attention != "":
		return false, w.stuck("is not wiped", s)
	case s.Wipe == nil:
	case s.Wipe.Step == "":
		w.tell(s.Status)
	case !w.group.several:
		w.Console.Progress(render.Progress(s.Wipe.Progress))
	default:
		if tenths := 1 + 10*s.Wipe.DoneBytes/max(s.Wipe.TotalBytes, 1); tenths != w.tenths {
			w.tenths = tenths
			w.Console.Note(s.Name + ": " + render.Progress(s.Wipe.Progress))
		}
	}
	return false, nil
}

// explainSpent deals with an approval that has left the PV with no effect so far.
func (w *approvalWait) explainSpent(ctx context.Context, s sight) error {
	events, _ := w.API.Events(ctx, s.UID) // without them, the status has to do
	for _, event := range slices.Backward(events) {
		if event.Reason == reasonRefused && event.Count > w.earlier[event.UID] && strings.Contains(event.Message, string(w.approval)) {
			return fmt.Errorf("the agent on %s says: %s", s.Node, volume.FromEvent(event).Message)
		}
	}
	switch waited := time.Since(w.spent); {
	case waited <= min(eventLag, w.patience):
		return nil
	case w.approval != Reuse:
		return w.stuck("lost the approval, which was refused or withdrawn", s)
	case s.Attention != "" || s.Claim != nil || s.silent:
		return w.stuck("is not offered", s)
	default:
		return nil // its contents are being checked
	}
}

// reportWipe says how the wipe ended. If the PV is gone, it looks for proof of the
// wipe in the events, or in the Node's list of retired volumes.
func (w *approvalWait) reportWipe(ctx context.Context, last sight) error {
	var record string
	var retired *Volume
	recorded := func() (bool, error) {
		events, err := w.API.Events(ctx, last.UID)
		for _, event := range events {
			if event.Reason == reasonWiped && strings.Contains(event.Message, string(w.wipe.ID)) {
				record = volume.FromEvent(event).Message
			}
		}
		return record != "", err
	}
	listed := func() (bool, error) {
		list, err := w.retiredOn(ctx, last.Node)
		if i := slices.IndexFunc(list, func(v Volume) bool { return v.UID == last.UID }); i >= 0 {
			retired = &list[i]
		}
		return retired != nil, err
	}
	unproven := fmt.Errorf("the PV %s is gone, but the agent on %s has not reported its wipe as done; take the disk to hold data", last.Name, last.Node)
	var err error
	switch {
	case last.gone && w.wipe.Retire:
		err = w.Poll(ctx, unproven, listed)
	case last.gone:
		err = w.Poll(ctx, unproven, recorded)
	case w.approval == Retire:
		err = w.stuck("is not retired", last)
	}
	if err != nil {
		return err
	}
	// Beside the Node's list or the PV's own state, the record only adds detail.
	brief, stop := context.WithTimeout(ctx, eventLag)
	defer stop()
	_ = w.Poll(brief, nil, recorded)
	if record != "" {
		w.Console.Say(record)
	}
	switch {
	case retired != nil && w.group.quiet:
	case retired != nil:
		w.sayRetired(*retired)
	case last.gone:
		w.Console.Say(last.Name + " is wiped and removed. To see what follows it: " + w.Shell.Plugin("list", "--node", last.Node))
	default:
		w.Console.Say(last.Name + " is wiped. " + last.Status)
	}
	return nil
}

func (w *approvalWait) tell(status string) {
	switch {
	case status == w.status:
	case w.group.several:
		w.Console.Note(w.asked.Name + ": " + status)
	default:
		w.Console.Note(status)
	}
	w.status = status
}

func (w *approvalWait) stuck(how string, s sight) error {
	return fmt.Errorf("%s %s. %s\nFor the next step: %s", s.Name, how, s.Status, w.Shell.Plugin("describe", s.Name))
}
