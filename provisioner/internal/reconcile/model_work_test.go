package reconcile_test

import (
	"context"
	"errors"
	"slices"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// layoutJob is the work under one intent, in the order of the real one. It pauses before
// each write, so that anything can happen there.
type layoutJob struct {
	*manager
	f      *file
	intent layout.Intent
	guard  prepare.Guard
}

var errNotOurs = errors.New("a disk is missing, in use, or does not show the layout")

func (j *layoutJob) carryOut(ctx context.Context) error {
	if err := j.pause(ctx); err != nil {
		return err
	}
	switch j.intent.Work {
	case layout.Build:
		return j.build(ctx)
	case layout.TakeApart:
		return j.takeApart(ctx)
	}
	if err := j.makeVolume(ctx, j.intent.Volume); err != nil {
		return err
	}
	j.tally.keysRenewedOnReturn++
	return j.save(j.f, layout.Built, nil)
}

func (j *layoutJob) mayWrite(ctx context.Context) error {
	if err := j.pause(ctx); err != nil {
		return err
	}
	paused := j.brakes.pause
	err := j.guard.MayWrite(ctx, j.intent)
	if err == nil && paused != 0 && paused == j.brakes.pause {
		j.t.Fatalf("PAUSE: %s goes on", j.intent.Work)
	}
	return err
}

func (j *layoutJob) build(ctx context.Context) error {
	if err := j.begin(ctx); err != nil {
		return err
	}
	for _, member := range j.f.members {
		if err := j.writeLabel(ctx, member); err != nil {
			return err
		}
	}
	j.layouts.form(j.f.stack)
	for _, v := range j.f.Volumes() {
		if err := j.makeVolume(ctx, v.Number); err != nil {
			return err
		}
	}
	if err := j.save(j.f, layout.Built, nil); err != nil {
		return err
	}
	f, t := j.f, j.tally
	for count, holds := range map[*int]bool{
		&t.stripes: len(f.members) > 1, &t.partitioned: f.Partitions > 0, &t.encrypted: f.Encrypt, &t.allThree: f.Stripe && f.Partitions > 0 && f.Encrypt,
		&t.replacedMembers: len(f.members) > 1 && slices.ContainsFunc(j.layouts.raw[3:], func(d *disk) bool { return slices.Contains(f.members, d) }),
	} {
		if holds {
			*count++
		}
	}
	return nil
}

func (j *layoutJob) begin(ctx context.Context) error {
	f := j.f
	for _, member := range f.members {
		ours := member.label == f.stack && f.stage == layout.Building
		switch {
		case member.pulled || member.user != "":
			return errNotOurs
		case !ours && (member.label != nil || member.showsData()):
			f.found = layout.Foreign
			return errNotOurs
		}
	}
	if err := j.mayWrite(ctx); err != nil {
		return err
	}
	if f.stage == layout.Building {
		j.tally.resumedBuilds++
		return nil
	}
	taken, err := j.guard.Taking(j.intent)
	if err != nil {
		return err
	}
	j.intent = taken
	return j.save(f, layout.Building, &taken)
}

func (j *layoutJob) writeLabel(ctx context.Context, member *disk) error {
	if member.label == j.f.stack {
		return nil
	}
	if err := j.mayWrite(ctx); err != nil {
		return err
	}
	if member.pulled || member.user != "" {
		return errNotOurs
	}
	j.layouts.agentDestroys(member, layout.Build)
	j.layouts.overwritten(member)
	member.label = j.f.stack
	return nil
}

func (j *layoutJob) makeVolume(ctx context.Context, number int) error {
	f, d := j.f, j.f.volumes[number-1]
	if err := j.mayWrite(ctx); err != nil {
		return err
	}
	if !f.formed || !f.complete() || d.user != "" {
		return errNotOurs
	}
	var blanked usage.Evidence
	switch {
	case f.Encrypt:
		j.layouts.agentDestroys(d, j.intent.Work)
		j.keys.destroy(d)
	case f.PriorContents != layout.Zeros:
		j.layouts.agentDestroys(d, j.intent.Work)
		d.hidden, blanked = true, evidence{d.identity(), cleaner.LevelSignatures}
	}
	if err := j.guard.Made(j.intent, f.Volumes()[number-1], d.identity(), blanked); err != nil {
		return err
	}
	err := j.pause(ctx)
	if err == nil && f.Encrypt {
		d.key = layout.KeyKept
	}
	return err
}

func (j *layoutJob) takeApart(ctx context.Context) error {
	f := j.f
	if f.stage != layout.Planned {
		if err := j.mayWrite(ctx); err != nil {
			return err
		}
	}
	if f.inUse() {
		return errNotOurs
	}
	f.open = false
	j.layouts.sync()
	for _, v := range f.volumes {
		if !j.intent.Ending.Erase || !f.Encrypt {
			break
		}
		if err := j.mayWrite(ctx); err != nil {
			return err
		}
		j.layouts.agentDestroys(v, layout.TakeApart)
		j.keys.destroy(v)
	}
	for _, member := range f.members {
		if err := j.free(ctx, member); err != nil {
			return err
		}
	}
	if err := j.pause(ctx); err != nil {
		return err
	}
	delete(j.files, f.ID)
	j.layouts.sync()
	j.count()
	return nil
}

func (j *layoutJob) free(ctx context.Context, member *disk) error {
	freed := prepare.Freed{Member: member.identity(), Found: layout.Blank}
	switch {
	case member.pulled:
		return nil
	case member.label == j.f.stack:
		freed.Found = layout.Whole
	case member.label != nil || member.showsData():
		freed.Found = layout.Foreign
	}
	if freed.Found == layout.Whole && j.intent.Ending.Erase {
		if err := j.mayWrite(ctx); err != nil {
			return err
		}
		if member.user != "" {
			return errNotOurs
		}
		freed.Blanked = j.blank(member)
	}
	next, err := j.guard.Freed(j.intent, freed)
	if err != nil {
		return err
	}
	j.intent = next
	return j.save(j.f, j.f.stage, &next)
}

// blank erases a member's label, and leaves its data.
func (j *layoutJob) blank(member *disk) usage.Evidence {
	if member.pulled {
		return nil
	}
	j.layouts.agentDestroys(member, layout.TakeApart)
	for _, v := range j.f.volumes {
		if j.f.formed {
			j.layouts.agentDestroys(v, layout.TakeApart)
		}
	}
	j.layouts.overwritten(member)
	member.hidden = true
	j.tally.erasures++
	return evidence{member.identity(), cleaner.LevelSignatures}
}

func (j *layoutJob) count() {
	switch j.intent.Cause {
	case layout.CauseOutdated:
		j.tally.rebuilt++
	case layout.CauseBroken:
		j.tally.brokenUp++
	case layout.CauseVoidBuild:
		j.tally.abandoned++
	}
	if slices.ContainsFunc(j.f.members, func(d *disk) bool { return d.label == j.f.stack && d.data != "" }) {
		j.tally.keptWithData++
	}
}
