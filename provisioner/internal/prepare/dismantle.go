package prepare

import (
	"context"
	"errors"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// takeApart ends a layout that has no PV. If its intent says Erase, which is for one whose
// data nobody is to keep, it destroys the keys and our labels. Otherwise it writes to no
// disk and keeps the keys, so an admin can open it by hand.
func (j *job) takeApart(ctx context.Context) error {
	// A planned layout has nothing to close, and gives way to a PV on its disks.
	if j.stage != layout.Planned {
		if err := j.mayWrite(ctx); err != nil {
			return err
		}
	}
	d, err := j.closeAll(ctx)
	if err == nil {
		err = j.discardKeys(ctx)
	}
	for i, member := range d.members {
		present := member != nil && member.Identity().Matches(j.Members[i])
		if err == nil && present {
			err = j.free(ctx, d, member)
		}
	}
	if err != nil {
		return err
	}
	j.note(func(*layoutState) {
		if err = j.store.remove(j.ID); err == nil {
			delete(j.layouts, j.ID)
		}
	})
	if err != nil {
		return err
	}
	j.Log.Info("layout taken apart", "layout", j.ID, "class", j.Class, "cause", j.intent.Cause, "erased", j.intent.Ending.Erase)
	for _, v := range j.Volumes() {
		err = errors.Join(err, j.keys.forget(v))
	}
	return err
}

func (j *job) discardKeys(ctx context.Context) error {
	if !j.intent.Ending.Erase || !j.Encrypt {
		return nil
	}
	for _, v := range j.Volumes() {
		if err := j.mayWrite(ctx); err != nil {
			return err
		}
		if err := j.keys.discard(v); err != nil {
			return err
		}
	}
	return nil
}

// free releases one member of the layout. A member that does not answer is released as
// it is, so that it does not hold up the rest.
func (j *job) free(ctx context.Context, d devices, member *discovery.BlockDevice) error {
	freed := Freed{Member: member.Identity()}
	freed.Found, _ = readLabel(member, memberLabel(j.Layout, member))
	switch {
	case j.stage == layout.Planned && freed.Found == layout.Blank:
		if data, _ := j.sample(ctx, member, discovery.Peek, j.PriorContents); data != "" {
			freed.Found = layout.Foreign
		}
	case freed.Found == layout.Whole && j.intent.Ending.Erase:
		if err := errors.Join(d.unused(member), j.mayWrite(ctx)); err != nil {
			return err
		}
		if blanked, err := j.blank(ctx, member); err == nil {
			freed.Blanked = blanked
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	// The ledger is told at once, since the proof would be old by the time that a slow neighbour is done.
	next, err := j.guard.Freed(j.intent, freed)
	if err != nil {
		return err
	}
	return j.follow(j.stage, next)
}
