package prepare

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// assemble opens each volume that has its key. It writes to no disk.
func (j *job) assemble(ctx context.Context) error {
	d, err := j.carriers(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, v := range j.Volumes() {
		if j.Encrypt && j.keys.state(v) != layout.KeyKept {
			continue
		}
		err := j.unlock(ctx, d, v)
		j.note(func(s *layoutState) { s.opened[v] = err })
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// carriers puts together all that lies below the encryption.
func (j *job) carriers(ctx context.Context) (devices, error) {
	d, err := j.look()
	if err == nil {
		err = errors.Join(Lacks(j.Shape), j.checkMembers(ctx, d))
	}
	if err == nil && d.renamed {
		d, err = j.followMembers(d)
	}
	if err == nil && d.base() == nil {
		d, err = j.startArray(ctx, func(d devices) error { return j.mdadm(ctx, "--assemble", d.members) })
	}
	if err == nil && j.Partitions > 0 {
		d, err = j.showPartitions(ctx, d)
	}
	return d, err
}

// followMembers stores the new identifiers of members that were recognised by our label.
func (j *job) followMembers(d devices) (devices, error) {
	j.Members = nil
	for _, member := range d.members {
		j.Members = append(j.Members, member.Identity())
	}
	j.Log.Info("a layout's disk has new identifiers", "layout", j.ID, "disks", j.Members)
	return devicesOf(j.Layout, d.inventory), j.save(j.stage, nil)
}

// startArray first stops what is left of the array: udev may have gathered some
// of its members at boot, or one of them may have left and come back.
func (j *job) startArray(ctx context.Context, start func(devices) error) (devices, error) {
	d, err := j.closeAll(ctx)
	if err == nil {
		err = d.lacking()
	}
	if err == nil {
		err = holding(d.members, func() error { return start(d) })
	}
	if err != nil {
		return d, err
	}
	d, err = j.look()
	if err == nil && d.base() == nil {
		err = errors.New("its array did not start with all of its disks; see /proc/mdstat on the node")
	}
	return d, err
}

func (j *job) showPartitions(ctx context.Context, d devices) (devices, error) {
	base := d.base()
	if found, err := readLabel(base, tableLabel(j.Layout, sectorSize(base))); err != nil {
		return d, err
	} else if found != layout.Whole {
		return d, j.refuse(layout.Foreign, base)
	}
	unseen := func(v layout.Volume) bool { return d.carrier(v) == nil }
	if !slices.ContainsFunc(j.Volumes(), unseen) {
		return d, nil
	}
	// udev may add them at the same moment, so only the result counts.
	partxErr := holding([]*discovery.BlockDevice{base}, func() error { return run(ctx, nil, "partx", "--update", base.Node) })
	d, err := j.look()
	if err == nil && !slices.ContainsFunc(j.Volumes(), func(v layout.Volume) bool { return !unseen(v) }) {
		err = errors.Join(fmt.Errorf("the kernel shows none of its partitions on %s", base.Name), partxErr)
	}
	return d, err
}

// unlock maps a volume under its key. cryptsetup refuses any other key, so a
// tenant never gets noise in place of its data.
func (j *job) unlock(ctx context.Context, d devices, v layout.Volume) error {
	carrier := d.carrier(v)
	switch {
	case carrier == nil:
		return fmt.Errorf("partition %d is not where the agent made it; put the partition table back", v.Number)
	case d.top(v) != nil:
		return nil
	}
	if found, err := readLabel(carrier, luksLabel(v)); err != nil {
		return err
	} else if found != layout.Whole {
		return fmt.Errorf("%s does not have the volume's LUKS header, so whatever it holds is left alone", carrier.Name)
	}
	if err := j.close(ctx, d, v); err != nil {
		return err
	}
	return holding([]*discovery.BlockDevice{carrier}, func() error {
		if err := luksOpen(ctx, v, carrier, j.keys.path(v, kept)); err != nil {
			return fmt.Errorf("%w; check that %s is this tenancy's key, and that the node's kernel has the module dm-crypt", err, j.keys.path(v, kept))
		}
		return nil
	})
}

// close takes a volume's link away before its mapping, whose number the kernel
// may hand to another at once. It fails while anything uses the mapping.
func (j *job) close(ctx context.Context, d devices, v layout.Volume) (err error) {
	mapping := d.mapping(v)
	if mapping != nil {
		if err := d.unused(mapping); err != nil {
			return err
		}
	}
	j.note(func(s *layoutState) {
		delete(s.opened, v)
		err = j.unlink(v)
	})
	if err != nil || mapping == nil {
		return err
	}
	return luksClose(ctx, v, mapping)
}

// closeAll leaves nothing of the layout in the kernel but partitions.
func (j *job) closeAll(ctx context.Context) (devices, error) {
	d, err := j.look()
	if err != nil {
		return d, err
	}
	for _, v := range j.Volumes() {
		if err := j.close(ctx, d, v); err != nil {
			return d, err
		}
	}
	if d, err = j.look(); err != nil {
		return d, err
	}
	for _, array := range d.arrays() {
		if err := j.stop(ctx, array); err != nil {
			return d, err
		}
	}
	return j.look()
}

// madeByOthers holds for an array on the layout's disks whose UUID is unknown, if one of
// those disks has lost our label. A disk that cannot be read shows nothing either way.
func (j *job) madeByOthers(array *discovery.BlockDevice) bool {
	return uuidOf(array) == "" && slices.ContainsFunc(array.Below, func(member *discovery.BlockDevice) bool {
		found, err := readLabel(member, arrayLabel(j.Layout))
		return err == nil && found != layout.Whole
	})
}

// stop ends one of the layout's arrays. mdadm takes only a kernel name, and refuses an
// array that is held open. So a new inventory, taken after every read that could hang,
// must show that the name is still this array's.
func (j *job) stop(ctx context.Context, array *discovery.BlockDevice) error {
	if j.madeByOthers(array) {
		return nil
	}
	d, err := j.look()
	if err != nil {
		return err
	}
	array = d.only(func(b *discovery.BlockDevice) bool { return b.Name == array.Name && d.isOurArray(b) })
	if array == nil {
		return nil
	}
	// mdadm takes no notice of a loop device, which is how kubelet maps a volume.
	if err := d.unused(array); err != nil {
		return err
	}
	return run(ctx, nil, "mdadm", "--stop", array.Node)
}
