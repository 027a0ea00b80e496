package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/fleet"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
)

// FleetSummary is the JSON and YAML output of Summary.
type FleetSummary = fleet.Summary

// Summary prints the capacity, the failures by model and firmware, and the disks
// that wear out or are slow. An empty node or class means all.
func (p *Plugin) Summary(ctx context.Context, node, class string, format Format) error {
	if format != Text && format != JSON && format != YAML {
		return fmt.Errorf("--output %q is not known; use json or yaml", format)
	}
	var records []diskrecord.DiskRecord
	var reading errgroup.Group
	reading.Go(func() (err error) {
		records, err = p.records.List(ctx, node)
		return err
	})
	filter := Filter{Node: node, Class: class}
	volumes, err := p.Volumes(ctx, filter)
	switch recordsErr := reading.Wait(); {
	case err != nil:
		return err
	case errors.Is(recordsErr, diskrecord.ErrUnavailable):
		p.Console.Warn("disks that have left their node are not counted: " + recordsErr.Error())
	case recordsErr != nil:
		return fmt.Errorf("cannot list the DiskRecords: %w", recordsErr)
	}
	records = slices.DeleteFunc(records, func(r diskrecord.DiskRecord) bool { return !filter.takesClass(r.Spec.Volume.Class) })

	now := time.Now()
	summary := fleet.Summarise(volumes, records, now)
	if format == Text {
		return p.Console.write(p.Console.Out, render.Fleet(summary, now))
	}
	text, err := encode(summary, format)
	if err != nil {
		return err
	}
	return p.Console.write(p.Console.Out, text)
}

// DescribeForReturn prints what a vendor asks for before it takes a volume's disks back.
func (p *Plugin) DescribeForReturn(ctx context.Context, ref string) error {
	t, err := p.Find(ctx, ref)
	if err != nil {
		return err
	}
	if len(t.Disks) == 0 {
		return fmt.Errorf("no disk is known below %s, so there is none to return", t.Name)
	}
	return p.Console.write(p.Console.Out, render.ForReturn(t.Volume))
}
