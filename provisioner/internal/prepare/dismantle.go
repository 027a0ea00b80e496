package prepare

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// TakeApart ends a layout that has no PV, and returns at once. With erase, which
// is for one whose data nobody is to keep, it destroys the keys and our labels.
// Without, it writes to no disk and keeps the keys, so an admin can open it by hand.
func (m *Manager) TakeApart(id uuid.UUID, erase bool, guard Guard) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.start(m.layouts[id], takingApart, func(j *job, ctx context.Context) error { return j.takeApart(ctx, erase, guard) })
}

func (j *job) takeApart(ctx context.Context, erase bool, guard Guard) error {
	if j.stage == layout.Planned {
		erase = false
	} else if err := guard.MayWrite(ctx); err != nil {
		return err
	}
	d, err := j.closeAll(ctx)
	for _, v := range j.Volumes() {
		if err == nil && erase && j.Encrypt {
			err = j.keys.discard(v)
		}
	}
	for i, member := range d.members {
		if err == nil && member != nil && member.Identity().Matches(j.Members[i]) {
			err = j.free(ctx, d, member, erase, guard)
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
	j.Log.Info("layout taken apart", "layout", j.ID, "class", j.Class, "erased", erase)
	for _, v := range j.Volumes() {
		err = errors.Join(err, j.keys.forget(v))
	}
	return err
}

// free releases one member of the layout. A member that does not answer is released as
// it is, so that it does not hold up the rest.
func (j *job) free(ctx context.Context, d devices, member *discovery.BlockDevice, erase bool, guard Guard) error {
	var proof usage.Evidence
	found, _ := readLabel(member, memberLabel(j.Layout, member))
	switch {
	case j.stage == layout.Planned && found == layout.Blank:
		if data, _ := j.sample(ctx, member, discovery.Peek, j.PriorContents); data != "" {
			found = layout.Foreign
		}
	case found == layout.Whole && erase:
		if err := errors.Join(d.unused(member), guard.MayWrite(ctx)); err != nil {
			return err
		}
		if blanked, err := j.blank(ctx, member); err == nil {
			proof = blanked
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return guard.Freed(member.Identity(), found, proof)
}
