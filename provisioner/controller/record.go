package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// departure is the record of a deleted Node's volume. With no ledger to ask, only a PV
// that was still offered as clean counts as clean, and no wipe is on record.
func (c *controller) departure(pv *corev1.PersistentVolume, node string) diskrecord.Spec {
	s, lineage := diskrecord.Describe(pv, node, time.Now()), marks.LineageOf(pv)
	s.Reason, s.Writer = diskrecord.NodeDeleted, diskrecord.Writer{Component: diskrecord.Controller, Version: c.Version}
	offered := marks.BindingOf(pv) == marks.Unbound && marks.StateOf(pv) == marks.StateOffered
	s.Outcome = diskrecord.Contents{Clean: offered, Residue: lineage.Residue, HeldData: lineage.HeldData}.Outcome()
	return s
}

// end stores the record before the write that ends the PV, so that a crash loses
// none, and an outage keeps the PV. Where the CRD or the permission is missing, the
// record only goes to the log, so that an upgrade of the image alone keeps working.
func (c *controller) end(ctx context.Context, pv *corev1.PersistentVolume, node string, write func() error) error {
	s := c.departure(pv, node)
	if err := c.records.Create(ctx, s); errors.Is(err, diskrecord.ErrUnavailable) {
		c.Log.Warn("this line is the only record of the volume", "record", s, "error", err)
	} else if err != nil {
		return fmt.Errorf("cannot store its DiskRecord: %v", err) //nolint:errorlint // it must not pass for the outcome of the write
	}
	if err := write(); err != nil {
		return err
	}
	c.metrics.departures.WithLabelValues(string(s.Outcome)).Inc()
	if s.Outcome == diskrecord.Unwiped {
		c.recorder.Eventf(pv, corev1.EventTypeWarning, diskrecord.ReasonLeftUnwiped, "Removed without a wipe, as the Node %s is gone. Its disk may still hold data.", node)
	}
	return nil
}
