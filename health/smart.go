package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery/kernel"
	"github.com/diskwarden/diskwarden/health/internal/blockdev"
	"github.com/diskwarden/diskwarden/health/internal/drive"
	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// smartPoller asks drives for their own reports.
type smartPoller struct {
	reg    *registry
	drives drives
}

// smartRetry is how many intervals pass before a failed attempt is repeated.
const smartRetry = 6

// A disk with no SMART is asked half as often each time, down to once in
// unsupportedRetry. Hyper-V's driver logs an error for each command that is refused.
const unsupportedRetry = 24 * time.Hour

func (r *record) smartDue(cfg Config) bool {
	period := cfg.SMARTInterval
	if slices.ContainsFunc(r.smart.Members, func(m policy.Member) bool { return m.Err != nil && !m.Unsupported() }) {
		period = min(period, smartRetry*cfg.Interval)
	}
	period = max(period, r.backoff)
	// Half an interval's slack keeps a due time from just missing a sweep.
	return !r.asking && time.Since(r.asked) >= period-cfg.Interval/2
}

// ask runs with the record's asking set, and clears it.
func (p *smartPoller) ask(ctx context.Context, t *target, seen sighting) {
	cfg, r := p.reg.config(), t.record
	rule, external := cfg.Smartctl.ruleFor(seen.attachment.Device.Disk)
	call := kernel.Start(func() []policy.Member {
		if external {
			return askSmartctl(ctx, cfg, rule, seen)
		}
		return []policy.Member{p.askDrive(ctx, seen)}
	})
	if _, answered := call.Within(cfg.Timeout); !answered {
		p.reg.locked(func() { r.overdue = true })
	}
	// Each run of smartctl has a deadline of its own, but one that is stuck in
	// the kernel outlives it.
	patience := cfg.Timeout * time.Duration(max(1, len(rule.Types)))
	if _, answered := call.Within(patience); !answered {
		p.reg.locked(func() {
			if !external || len(r.smart.Members) == 0 {
				p.take(t, []policy.Member{{Err: fmt.Errorf("no answer within %s", patience)}})
			}
		})
	}
	members := call.Wait()
	firmware := blockdev.Firmware(seen.attachment.Device)
	held := seen.attachment.Holds()

	p.reg.mu.Lock()
	defer p.reg.mu.Unlock()
	r.asking = false
	if !held || ctx.Err() != nil {
		r.asked = time.Time{}
		return
	}
	if t.began.IsZero() {
		t.probe.timeouts = -1 // commands that a drive lacks can raise iotmo_cnt
	}
	r.smart.Redundancy, r.kernelFirmware = rule.Redundancy, firmware
	p.take(t, members)
}

func (p *smartPoller) askDrive(ctx context.Context, seen sighting) policy.Member {
	if seen.standby {
		return policy.Member{Err: fact.ErrStandby}
	}
	report, err := p.drives.report(seen.attachment)
	// One command may meet a reset or a unit attention.
	if err != nil && !errors.Is(err, fact.ErrUnsupported) && ctx.Err() == nil {
		report, err = p.drives.report(seen.attachment)
	}
	return policy.Member{Report: report, Err: err}
}

func askSmartctl(ctx context.Context, cfg Config, rule SmartctlDisk, seen sighting) []policy.Member {
	types := rule.Types
	if len(types) == 0 {
		types = []string{"auto"}
	}
	members := make([]policy.Member, len(types))
	for i, deviceType := range types {
		if len(types) > 1 {
			members[i].Scope = policy.MemberScope + deviceType
		}
		if seen.standby {
			members[i].Err = fact.ErrStandby
			continue
		}
		command := drive.Smartctl{Path: cfg.Smartctl.Path, Type: deviceType, Device: cmp.Or(rule.Device, seen.attachment.Device.Node)}
		members[i].Report, members[i].Err = command.Run(ctx, cfg.Timeout)
	}
	return members
}

// take keeps a drive's last good report when it gives none.
func (p *smartPoller) take(t *target, members []policy.Member) {
	r := t.record
	for i := range members {
		next := &members[i]
		last := slices.IndexFunc(r.smart.Members, func(o policy.Member) bool { return o.Scope == next.Scope })
		switch {
		case next.Err == nil:
			r.goodSMART = time.Now()
		case last < 0:
		case t.uses[Wiping] > 0:
			*next = r.smart.Members[last] // a drive that is erasing itself may refuse
		default:
			next.Report = r.smart.Members[last].Report
		}
	}
	r.smart.Members = members
	if r.smart.Unsupported() {
		r.backoff = min(max(2*r.backoff, p.reg.cfg.SMARTInterval), unsupportedRetry)
	} else {
		r.backoff = 0
	}
	p.reg.settleDisk(r)
}
