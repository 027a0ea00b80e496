package plugin

import (
	"cmp"
	"context"
	"fmt"
	"path"

	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Approval is what an admin can allow for one incarnation of a PV.
type Approval = marks.Approval

// The approvals.
const (
	Wipe    = marks.ApproveWipe
	Removal = marks.ApproveRemoval
	Reuse   = marks.ApproveReuse
	Retire  = marks.ApproveRetire
	Relink  = marks.ApproveRelink
)

// Request is an approval, for each volume that is chosen.
type Request struct {
	Approval Approval
	// UID, if set, must be the PV's. It ties a script to the PV that it looked at.
	UID types.UID
	Consent
	// Wait follows the PV until the approval has had its effect, or cannot.
	Wait bool
}

// Approve shows what is at stake, asks once, and writes the approval on each
// PV that is still as it was shown. What is already under way is not asked for
// again, so an interrupted wait can be taken up with the same request.
func (p *Plugin) Approve(ctx context.Context, s Selection, r Request) error {
	b, err := p.choose(ctx, s, func(v Volume) bool { return v.Concerns(r.Approval) })
	if err != nil {
		return err
	}
	if r.UID != "" && len(b.entries) > 1 {
		return fmt.Errorf("--uid is for one volume, and %d are chosen", len(b.entries))
	}
	wholeNode := r.Approval == Retire && s.wholeNode()
	b.each(func(e *entry) error {
		if !wholeNode || !e.Bound() {
			return p.planApproval(e, r)
		}
		if !e.RetireOnRelease {
			e.stake = stakeOnRelease
		}
		return nil
	})
	if err := b.confirm(ctx, r.Consent); err != nil {
		return err
	}
	b.approve(ctx, r, wholeNode)
	var unsafe error
	if wholeNode && r.Wait && !r.DryRun {
		unsafe = p.ReportDisks(ctx, s.Filter.Node)
	}
	done := "approved"
	if r.Wait {
		done = map[Approval]string{Wipe: "wiped", Removal: "removed", Reuse: "offered", Retire: "retired", Relink: "relinked"}[r.Approval]
	}
	return cmp.Or(b.finish(r.done(done)), unsafe)
}

// approve writes the approvals that were agreed to, and waits for them if r says so.
func (b *batch) approve(ctx context.Context, r Request, wholeNode bool) {
	group := &waitGroup{several: len(b.entries) > 1}
	waits := map[*entry]*approvalWait{}
	b.each(func(e *entry) error {
		if wholeNode && e.Bound() {
			return b.retireOnRelease(ctx, e, r.Consent)
		}
		waits[e] = &approvalWait{Plugin: b.Plugin, approval: r.Approval, asked: e.Volume, group: group}
		return waits[e].give(ctx, e, r)
	})
	b.together(func(e *entry) error {
		switch {
		case e.PV == nil:
			b.sayRetired(e.Volume)
		case r.DryRun:
		case r.Wait:
			return waits[e].run(ctx, e.PV)
		case !group.several:
			b.Console.Say("To see how it goes: " + b.Shell.Plugin("describe", e.Name))
		}
		return nil
	})
}

func (p *Plugin) planApproval(e *entry, r Request) error {
	if err := e.HasUID(r.UID); err != nil {
		return err
	}
	switch why := e.Refusal(r.Approval); {
	case e.PV == nil && r.Approval == Retire:
	case e.PV == nil:
		return p.errRetired(e.Volume)
	case e.NodeGone && !e.Bound():
		return fmt.Errorf("no agent can act on %s, as the Node %s is gone. If it will not return, this removes the PV with no wipe: %s", e.Name, e.Node, p.Shell.DeletePVs(e.Name))
	case why != "":
		return fmt.Errorf("%s cannot apply to %s: %s", path.Base(string(r.Approval)), e.Name, why)
	case e.Underway(r.Approval):
		p.Console.Say(e.Name + ": that is under way already, so nothing was written.")
	default:
		e.stake = e.Consequence(r.Approval)
		if e.Stale != "" {
			p.Console.Warn(fmt.Sprintf("what %s shows may be stale, and the approval will wait, as %s.", e.Name, e.Stale))
		}
	}
	return nil
}

// give leaves the version that it wrote in e.
func (w *approvalWait) give(ctx context.Context, e *entry, r Request) (err error) {
	if e.stake == "" {
		return nil
	}
	if r.Wait {
		w.noteEarlierEvents(ctx)
	}
	edit := w.signed(ctx, string(r.Approval), e.UID, r.DryRun)
	if e.PV, err = w.annotate(ctx, e.PV, edit, volume.Change); err != nil {
		return err
	}
	w.Console.Say(fmt.Sprintf("%s: %s given%s.", e.Name, path.Base(edit.Key), r.Suffix()))
	return nil
}

// done is the word for a summary, which a dry run must not use.
func (c Consent) done(word string) string {
	if c.DryRun {
		return "passed the dry run"
	}
	return word
}

// Suffix ends a sentence about a write, and is empty unless this is a dry run.
func (c Consent) Suffix() string {
	if c.DryRun {
		return " (dry run: nothing was stored)"
	}
	return ""
}

func (p *Plugin) sayRetired(v Volume) {
	// In one piece, so that the verdict stays with its volume among others.
	text := v.Name + " is wiped, verified and retired.\n"
	if len(v.Retired.ToErase) > 0 {
		text = v.Name + " is retired.\n"
	} else if v.Attention == volume.NeedsPulling {
		text += "To light its bay: " + p.Shell.Plugin("locate", v.Ref()) + "\n"
	}
	p.Console.Say(text + render.Verdict(v, p.Shell))
}
