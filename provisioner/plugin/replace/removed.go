package replace

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/plugin"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// afterRemoval is for a name that no volume has now. It says how the volume left, and what
// is left of its disk. With no record of it, it gives notFound.
func (r *replacement) afterRemoval(ctx context.Context, notFound error) error {
	name := strings.TrimPrefix(r.request.Volume, "pv/")
	record := r.LastRecordOf(ctx, name, r.request.UID)
	if record == nil {
		return notFound
	}
	r.Console.Say(name + " has left service, and its disk is no longer on its node:")
	if err := render.RecordTable(r.Console.Out, []diskrecord.DiskRecord{*record}, true); err != nil {
		return err
	}
	lost, err := r.Volumes(ctx, plugin.Filter{Node: record.Spec.Node, Health: []string{string(volume.Missing)}})
	for _, v := range lost {
		sameDisk := slices.ContainsFunc(v.Disks, func(d volume.Disk) bool {
			return slices.ContainsFunc(record.Spec.Disks, func(left diskrecord.Disk) bool { return left.ID == d.ID })
		})
		undone := v.Bound() || v.Move != nil || keepsKey(v)
		if sameDisk && undone {
			return fmt.Errorf("%s was on the same disk, and is not dealt with yet; carry on with: %s", v.Name, r.Shell.Plugin("replace", v.Name))
		}
	}
	return err
}

// keepsKey holds for an encrypted volume whose key is still to be destroyed, even if its disk is gone.
func keepsKey(v plugin.Volume) bool { return v.Prepared.Encrypt && v.Claim != nil }
