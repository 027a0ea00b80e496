package plugin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/document"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
)

// The formats that only Records has.
const (
	CSV         Format = "csv"
	Certificate Format = "certificate"
)

// RecordList is the JSON and YAML output of Records.
type RecordList struct {
	metav1.TypeMeta `json:",inline"`
	Items           []diskrecord.DiskRecord `json:"items"`
}

// RecordFilter chooses DiskRecords. Each field that is set must match.
type RecordFilter struct {
	Node, Serial string
	// PV is a name or a UID.
	PV string
	// Claim is NAMESPACE/NAME, or a name in any namespace.
	Claim string
	// Outcome is Wiped, VolumeWiped, Unwiped or Unused, in any letter case.
	Outcome string
	// OlderThan goes by the time at which the volume left.
	OlderThan time.Duration
}

func (f RecordFilter) takes(s diskrecord.Spec) bool {
	hasSerial := func(d diskrecord.Disk) bool { return strings.EqualFold(d.Serial, f.Serial) }
	switch {
	case !either(f.Node, s.Node), !either(f.PV, s.Volume.Name, string(s.Volume.UID)), !either(f.Claim, s.Claim.Name, s.Claim.String()):
		return false
	case f.Serial != "" && !slices.ContainsFunc(s.Disks, hasSerial):
		return false
	case f.Outcome != "" && !strings.EqualFold(f.Outcome, string(s.Outcome)):
		return false
	default:
		return f.OlderThan == 0 || time.Since(s.LeftAt) > f.OlderThan
	}
}

func (p *Plugin) matchingRecords(ctx context.Context, f RecordFilter) ([]diskrecord.DiskRecord, error) {
	if f.Outcome != "" && !slices.ContainsFunc(diskrecord.Outcomes(), func(o diskrecord.Outcome) bool { return strings.EqualFold(string(o), f.Outcome) }) {
		return nil, fmt.Errorf("--outcome %q is not known; use one of %v", f.Outcome, diskrecord.Outcomes())
	}
	if f.OlderThan < 0 {
		return nil, fmt.Errorf("--older-than must not be below zero, and is %s", f.OlderThan)
	}
	var found []*diskrecord.DiskRecord
	err := p.records.Each(ctx, f.Node, func(r diskrecord.DiskRecord) {
		if f.takes(r.Spec) {
			found = append(found, &r)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the records: %w", err)
	}
	slices.SortStableFunc(found, func(a, b *diskrecord.DiskRecord) int { return a.Spec.LeftAt.Compare(b.Spec.LeftAt) })
	return values(found), nil
}

// Records prints the DiskRecords that match, oldest first. headers is for the table and CSV.
func (p *Plugin) Records(ctx context.Context, f RecordFilter, format Format, headers bool) error {
	if !slices.Contains([]Format{Text, JSON, YAML, CSV, Certificate}, format) {
		return fmt.Errorf("--output %q is not known; use json, yaml, csv or certificate", format)
	}
	records, err := p.matchingRecords(ctx, f)
	switch {
	case err != nil:
		return err
	case format == CSV:
		return render.RecordCSV(p.Console.Out, records, headers)
	case format == Certificate:
		return p.certify(records)
	case format != Text:
		return document.WriteList(p.Console.Out, document.Format(format), metav1.TypeMeta{APIVersion: diskrecord.APIVersion, Kind: diskrecord.Kind + "List"}, records)
	case len(records) == 0:
		p.Console.Note("No records found.")
		return nil
	default:
		return render.RecordTable(p.Console.Out, records, headers)
	}
}

// certify fails if any record that was chosen shows no erasure, so that a stack
// of certificates is not taken to cover a volume that it does not.
func (p *Plugin) certify(records []diskrecord.DiskRecord) error {
	var errs []error
	out, separator := bufio.NewWriter(p.Console.Out), ""
	for _, r := range records {
		why := discovery.Printable(r.Spec.Uncertified())
		if why == "" {
			_, _ = out.WriteString(separator + render.Certificate(r)) // Flush gives the error
			separator = "\f"
			continue
		}
		if r.Spec.Outcome != diskrecord.Wiped {
			why += "; to leave such records out, add --outcome Wiped"
		}
		errs = append(errs, fmt.Errorf("there is no certificate for %s on %s, as %s", r.Spec.Volume.Name, r.Spec.Node, why))
	}
	if len(records) == 0 {
		return errors.New("no record matches, so there is no certificate")
	}
	return errors.Join(append(errs, out.Flush())...)
}

// PruneRecords shows the records that match, asks, and deletes them.
func (p *Plugin) PruneRecords(ctx context.Context, f RecordFilter, consent Consent) error {
	if f.OlderThan == 0 {
		return errors.New("--prune takes --older-than, such as --older-than 17520h for two years")
	}
	records, err := p.matchingRecords(ctx, f)
	if err != nil {
		return err
	}
	if len(records) > 0 {
		var stake strings.Builder
		if err := render.RecordTable(&stake, records, true); err != nil {
			return err
		}
		if err := p.Console.Confirm(ctx, consent, stake.String()+"\nThese records will be deleted, beyond recovery."); err != nil {
			return err
		}
	}
	if deleted, err := p.deleteRecords(ctx, records, consent.DryRun); err != nil {
		return fmt.Errorf("%w; %d others %s", err, deleted, consent.done("were pruned"))
	}
	p.Console.Say(fmt.Sprintf("%d records %s.", len(records), consent.done("pruned")))
	return nil
}

// deleteRecords begins no other deletion once one has failed.
func (p *Plugin) deleteRecords(ctx context.Context, records []diskrecord.DiskRecord, dryRun bool) (int64, error) {
	var deleted atomic.Int64
	deletions, unfailed := errgroup.WithContext(ctx)
	deletions.SetLimit(writers)
	for i := range records {
		record := &records[i]
		deletions.Go(func() error {
			if unfailed.Err() != nil {
				return context.Cause(unfailed)
			}
			if err := p.send(dryRun, func() error { return p.records.Delete(ctx, *record, dryRun) }); err != nil {
				return fmt.Errorf("cannot delete the record %s: %w", record.Name, err)
			}
			deleted.Add(1)
			return nil
		})
	}
	err := deletions.Wait()
	return deleted.Load(), err
}

// LastRecordOf gives the DiskRecord of the last volume of that name, or nil. If the records
// cannot be read there is none, and the caller reports an error of its own.
func (p *Plugin) LastRecordOf(ctx context.Context, name string, uid types.UID) *diskrecord.DiskRecord {
	records, _ := p.matchingRecords(ctx, RecordFilter{PV: name})
	for _, record := range slices.Backward(records) {
		if uid == "" || record.Spec.Volume.UID == uid {
			return &record
		}
	}
	return nil
}
