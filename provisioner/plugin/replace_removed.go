package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/pvmeta"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// afterRemoval is for a name that no volume has now. It finishes the moves that an earlier
// run had begun, and says how the volume left. With neither, it gives notFound.
func (r *replacement) afterRemoval(ctx context.Context, notFound error) error {
	name, uid := strings.TrimPrefix(r.request.Volume, "pv/"), r.request.UID
	record := r.lastRecordOf(ctx, name, uid)
	all, err := r.matching(ctx, Filter{})
	sameDisk := func(t target) bool {
		return record != nil && t.pv != nil && t.Health == volume.Missing &&
			slices.ContainsFunc(t.Disks, func(d volume.Disk) bool { return listsDisk(record.Spec, t.Node, d.ID) })
	}
	for _, t := range all {
		if t.pv == nil || r.request.DryRun {
			continue
		}
		switch old := pvmeta.Vacated(t.pv); {
		case sameDisk(t):
			r.volumes = append(r.volumes, t)
		case old == nil:
		case old.Name == name && (uid == "" || uid == old.UID), record != nil && r.leftWith(ctx, record.Spec, old.Name):
			r.volumes, notFound = append(r.volumes, newTarget(old)), nil
		}
	}
	if err = cmp.Or(err, r.resume(ctx)); err != nil || record == nil {
		return cmp.Or(err, notFound)
	}
	r.console.say(name + " has left service, and its disk is no longer on its node:")
	if err := render.RecordTable(r.console.Out, []diskrecord.DiskRecord{*record}, true); err != nil {
		return err
	}
	// The moves may have taken hours.
	if all, err = r.matching(ctx, Filter{Node: record.Spec.Node}); err != nil {
		return err
	}
	for _, t := range all {
		if r.request.KeepData && sameDisk(t) && wipeOrdered(t.Volume) {
			return r.cannotKeep(t)
		}
		// The key of an encrypted volume is still to be destroyed, though its disk is gone.
		if keyLeft := t.RetireOnRelease && t.Prepared.Encrypt && !r.request.KeepData; sameDisk(t) && (t.Bound() || keyLeft) {
			next := []string{"replace", t.Name}
			if r.request.KeepData {
				next = append(next, "--keep-data")
			}
			return fmt.Errorf("%s was on the same disk, and is not dealt with yet; carry on with: %s", t.Name, r.shell.Plugin(next...))
		}
	}
	return nil
}

// leftWith reports whether the removed PV of that name was on a disk of the record.
func (r *replacement) leftWith(ctx context.Context, record diskrecord.Spec, name string) bool {
	other := r.lastRecordOf(ctx, name, "")
	return other != nil && slices.ContainsFunc(other.Spec.Disks, func(d diskrecord.Disk) bool { return listsDisk(record, other.Spec.Node, d.ID) })
}

func listsDisk(record diskrecord.Spec, node, disk string) bool {
	return record.Node == node && slices.ContainsFunc(record.Disks, func(d diskrecord.Disk) bool { return d.ID == disk })
}
