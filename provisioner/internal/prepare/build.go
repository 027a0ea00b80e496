package prepare

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// rekey gives a volume a new key, after the agent has destroyed its last.
func (j *job) rekey(ctx context.Context, v layout.Volume) error {
	d, err := j.look()
	if err == nil {
		err = j.encrypt(ctx, d, v)
	}
	if err != nil {
		return err
	}
	return j.conclude()
}

// build can begin again after a crash at any step, since no tenant gets a volume
// before the layout is Built.
func (j *job) build(ctx context.Context) error {
	d, err := j.look()
	if err != nil {
		return err
	}
	j.resumed = j.stage == layout.Building
	found, err := j.begin(ctx, d)
	if err == nil && j.Stripe && d.base() == nil {
		d, err = j.stripe(ctx, found)
	}
	if err == nil && j.Partitions > 0 {
		d, err = j.partition(ctx, d)
	}
	for _, v := range j.Volumes() {
		if err == nil {
			err = j.makeVolume(ctx, d, v)
		}
	}
	if err != nil {
		return err
	}
	j.Log.Info("disks prepared", "layout", j.ID, "class", j.Class, "made", j.Describe(len(j.Members)))
	return j.conclude()
}

// begin checks all that can be checked before the first write.
func (j *job) begin(ctx context.Context, d devices) ([]layout.Condition, error) {
	if d.renamed {
		return nil, errors.New("one of its disks is not found on the node")
	}
	found, err := j.readMembers(d)
	if err == nil {
		err = Lacks(j.Shape)
	}
	if err == nil && j.Encrypt {
		err = checkKernel(ctx)
	}
	if err != nil {
		return nil, err
	}
	for i, member := range d.members {
		switch {
		case found[i] == layout.Blank:
			err = j.requireEmpty(ctx, member, discovery.Examine, j.PriorContents)
		case found[i] == layout.Foreign:
			err = j.refuse(layout.Foreign, member)
		case j.stage == layout.Planned:
			// A planned layout has written nothing, so its file must have come from a backup.
			j.note(func(s *layoutState) { s.found = layout.Foreign })
			err = fmt.Errorf("the disk %s has been prepared before and may hold data, so it is left alone", member.Identity())
		}
		if err != nil {
			return nil, err
		}
	}
	if err := j.mayWrite(ctx); err != nil {
		return nil, err
	}
	if j.stage == layout.Building {
		return found, nil
	}
	taken, err := j.guard.Taking(j.intent)
	if err != nil {
		return nil, err
	}
	return found, j.follow(layout.Building, taken)
}

// requireUntouched samples an array or a partition before a resumed build writes to it,
// since someone may have used it meanwhile. A sample can tell that only on zeros.
func (j *job) requireUntouched(ctx context.Context, d *discovery.BlockDevice, ours label) error {
	if !j.resumed || j.PriorContents != layout.Zeros {
		return nil
	}
	if found, err := readLabel(d, ours); err != nil || found == layout.Whole {
		return err
	}
	return j.requireEmpty(ctx, d, discovery.Examine, layout.Zeros)
}

// stripe leaves blank disks blank if the kernel cannot run the array.
func (j *job) stripe(ctx context.Context, found []layout.Condition) (devices, error) {
	return j.startArray(ctx, func(d devices) error {
		if !slices.Contains(found, layout.Blank) {
			return j.mdadm(ctx, "--assemble", d.members)
		}
		for _, member := range d.members {
			if err := errors.Join(d.unused(member), j.mayWrite(ctx)); err != nil {
				return err
			}
		}
		err := j.createArray(ctx, d.members)
		if err != nil {
			for _, member := range d.members {
				if err := j.unlabel(ctx, member); err != nil {
					j.Log.Warn("a disk may keep the superblock of an array that did not start", "layout", j.ID, "disk", member.Name, "error", err)
				}
			}
		}
		return err
	})
}

// unlabel removes the superblock that a failed mdadm has left, even while the agent stops. It tries a
// few times, since udev holds a disk for a moment after each write, and may put it into an array
// that never starts. If the superblock stays, the next build finds our label and goes on.
func (j *job) unlabel(ctx context.Context, member *discovery.BlockDevice) (err error) {
	ctx = context.WithoutCancel(ctx)
	for range 10 {
		var found layout.Condition
		found, err = readLabel(member, arrayLabel(j.Layout))
		if found != layout.Whole {
			break
		}
		if _, err = j.closeAll(ctx); err == nil {
			err = run(ctx, nil, "mdadm", "--zero-superblock", "--metadata=1.2", member.Node)
		}
		if err == nil {
			break
		}
		time.Sleep(200 * time.Millisecond)
	}
	return err
}

func (j *job) partition(ctx context.Context, d devices) (devices, error) {
	base := d.base()
	table := tableLabel(j.Layout, sectorSize(base))
	found, err := readLabel(base, table)
	if err == nil && j.Stripe {
		err = j.requireUntouched(ctx, base, table)
	}
	if err != nil {
		return d, err
	}
	if found == layout.Whole {
		// sfdisk writes this last, and the kernel ignores a table without it.
		if found, err = readLabel(base, protectiveMBR); err != nil {
			return d, err
		}
	}
	if found != layout.Whole || j.PartitionBytes == 0 {
		// No partition reaches the end of a member, where md looks for superblocks too.
		room := base.Size - int64(len(j.Members)-1)*layout.Alignment
		j.PartitionBytes = j.PartitionSize(room)
		if err := errors.Join(j.Fits(room), d.unused(base), j.mayWrite(ctx)); err != nil {
			return d, err
		}
		if err := j.follow(layout.Building, j.intent); err != nil {
			return d, err
		}
		if err := j.writeLabel(ctx, base, table); err != nil {
			return d, err
		}
		if err := holding([]*discovery.BlockDevice{base}, func() error { return writeTable(ctx, j.Layout, base) }); err != nil {
			return d, err
		}
	}
	return j.showPartitions(ctx, devicesOf(j.Layout, d.inventory))
}

func (j *job) makeVolume(ctx context.Context, d devices, v layout.Volume) (err error) {
	carrier := d.carrier(v)
	var proof usage.Evidence
	switch {
	case carrier == nil:
		return fmt.Errorf("the kernel does not show partition %d", v.Number)
	case j.Encrypt:
		if err := j.requireUntouched(ctx, carrier, luksLabel(v)); err != nil {
			return err
		}
		return j.encrypt(ctx, d, v)
	case j.PriorContents != layout.Zeros:
		if err := j.mayWrite(ctx); err != nil {
			return err
		}
		proof, err = j.blank(ctx, carrier)
		if err != nil {
			return err
		}
	}
	return j.guard.Made(j.intent, v, carrier.Identity(), proof)
}

// encrypt gives a volume that holds nobody's data a new key.
func (j *job) encrypt(ctx context.Context, d devices, v layout.Volume) error {
	if err := j.mayWrite(ctx); err != nil {
		return err
	}
	l := &lock{job: j, volume: v, devices: d}
	if err := l.discardKey(ctx); err != nil {
		return err
	}
	if err := l.Renew(ctx); err != nil {
		return err
	}
	top := l.devices.top(v)
	if top == nil {
		return errors.New("its mapping has gone")
	}
	_, err := j.blank(ctx, top)
	if err == nil {
		err = j.guard.Made(j.intent, v, top.Identity(), nil)
	}
	if err != nil {
		return err
	}
	return l.Commit()
}
