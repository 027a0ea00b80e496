package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

var smartCodes = []ReasonCode{
	ReasonDriveVerdict, ReasonCriticalWarning, ReasonAttributeThreshold, ReasonSelfTest, ReasonMediaCount,
	ReasonWear, ReasonSpareLow, ReasonTemperature, ReasonLinkErrors, ReasonDriveWarning,
}

// silentOn reports whether the drive that a fault came from has yet to answer.
func (s *SMART) silentOn(f Fault) bool {
	return slices.Contains(smartCodes, f.Code) && (len(s.Members) == 0 || slices.ContainsFunc(s.Members, func(m Member) bool {
		return m.Scope == f.Scope && m.Report == nil
	}))
}

func (j *judgement) judgeSMART(f Facts) {
	for _, m := range f.SMART.Members {
		switch {
		case m.Err == nil, m.Unsupported():
		case errors.Is(m.Err, fact.ErrStandby):
			if m.Report == nil {
				j.note(ReasonStandby, Unknown, m.label()+"the drive is in standby, and was not woken to be asked")
			}
		default:
			j.note(ReasonSMARTError, Unknown, m.label()+"cannot read SMART data: "+m.Err.Error())
		}
		if m.Report != nil {
			if m.Report.Gap != "" {
				j.note(ReasonSMARTError, Unknown, m.label()+m.Report.Gap)
			}
			d := driveJudgement{j, m, m.Report}
			d.judgeVerdict()
			d.judgeNVMe()
			d.judgeAttributes()
			d.judgeCounters()
			d.judgeGauges()
		}
	}
}

func (m Member) label() string {
	if name, ok := strings.CutPrefix(m.Scope, MemberScope); ok {
		return "drive " + name + ": "
	}
	return ""
}

// driveJudgement is a judgement that is looking at one drive's report.
type driveJudgement struct {
	*judgement
	member Member
	report *fact.Report
}

func (d driveJudgement) fail(subject string, code ReasonCode, evidence Evidence, text string) {
	d.find(d.member.Scope, subject, code, Failed, evidence, d.member.label()+text)
}

func (d driveJudgement) warn(subject string, code ReasonCode, evidence Evidence, text string) {
	d.find(d.member.Scope, subject, code, Degraded, evidence, d.member.label()+text)
}

func (d driveJudgement) judgeVerdict() {
	r := d.report
	onlyHeat := slices.ContainsFunc(r.Tripped, func(a fact.Attribute) bool { return a.PreFail }) &&
		!slices.ContainsFunc(r.Tripped, func(a fact.Attribute) bool { return !a.IsTemperature() })
	switch {
	case r.Verdict == fact.Failing && onlyHeat:
		d.fail("", ReasonDriveVerdict, Transient, "the drive reports that it is failing, with only its temperature at a threshold")
	case r.ASC == fact.ASCPrediction:
		d.fail("", ReasonDriveVerdict, Hard, fmt.Sprintf("the drive predicts its own failure (ASC 0x%02x, ASCQ 0x%02x)", r.ASC, r.ASCQ))
	case r.ASC == fact.ASCWarning && r.ASCQ == fact.ASCQOverheated:
		d.warn("", ReasonTemperature, Transient, "the drive warns that it is too hot (ASC 0x0b, ASCQ 0x01)")
	case r.ASC == fact.ASCWarning:
		d.warn("", ReasonDriveWarning, Transient, fmt.Sprintf("the drive gives a warning (ASC 0x%02x, ASCQ 0x%02x)", r.ASC, r.ASCQ))
	case r.Verdict == fact.Failing:
		d.fail("", ReasonDriveVerdict, Hard, "the drive's own SMART verdict is that it is failing")
	}
	// The entry may be years old, and the sector long since replaced.
	if r.SelfTest != "" {
		d.warn("", ReasonSelfTest, Current, "a self-test failed, and none as thorough has passed since: "+r.SelfTest)
	}
}

// ratedLife is the wear at which a drive has used its rated endurance.
const ratedLife = 100

func (d driveJudgement) judgeNVMe() {
	r := d.report
	critical := func(bit uint8, text string) {
		if r.Warning&bit != 0 {
			d.fail(fmt.Sprintf("0x%02x", bit), ReasonCriticalWarning, Hard, fmt.Sprintf("NVMe critical warning 0x%02x: %s", bit, text))
		}
	}
	if r.Warning != 0 {
		critical(fact.WarnSpare, fmt.Sprintf("spare capacity is %d%%, and the drive's threshold %d%%", r.Spare.Value, r.SpareThreshold.Value))
		critical(fact.WarnReadOnly, "the medium has become read-only")
		critical(fact.WarnBackup, "the backup of the volatile write cache has failed")
	}
	spareLow := r.Spare.Known && r.Spare.Value < r.SpareThreshold.Value
	// Many drives raise this bit merely for having passed their rated endurance.
	switch mediaErrors := r.Counters[fact.Uncorrectable]; {
	case r.Warning&fact.WarnReliability == 0:
	case r.Wear.Value >= ratedLife && mediaErrors == 0 && r.Warning&fact.WarnSpare == 0:
		d.warn("0x04", ReasonWear, Current, "NVMe critical warning 0x04, with no media errors: the drive is past its rated endurance")
	default:
		critical(fact.WarnReliability, fmt.Sprintf("reliability is degraded, with %d media errors and %d%% of endurance used", mediaErrors, r.Wear.Value))
	}
	if r.Warning&fact.WarnTemperature != 0 {
		d.warn("", ReasonTemperature, Transient, "NVMe critical warning 0x02: the temperature is outside the drive's limits")
	}
	// No volume lives in the persistent memory region.
	if other := r.Warning &^ (fact.WarnMemory - 1); other != 0 {
		d.warn("", ReasonDriveWarning, Current, fmt.Sprintf("NVMe critical warning 0x%02x, which is not about the medium", other))
	}
	if spareLow && r.Warning&fact.WarnSpare == 0 {
		d.warn("", ReasonSpareLow, Current, fmt.Sprintf("spare capacity is %d%%, below the threshold of %d%%, but the drive gives no warning", r.Spare.Value, r.SpareThreshold.Value))
	}
}

func (d driveJudgement) judgeAttributes() {
	for _, a := range d.report.Tripped {
		subject := fmt.Sprint(a.ID)
		text := fmt.Sprintf("attribute %d (%s) is at or below its threshold of %d", a.ID, a.Name, a.Threshold)
		switch {
		case a.IsTemperature():
			d.warn(subject, ReasonTemperature, Transient, text)
		case a.PreFail && (d.report.Verdict == fact.Failing || !a.IsAgeing()):
			d.fail(subject, ReasonAttributeThreshold, Predicted, "pre-fail "+text)
		default:
			d.warn(subject, ReasonAttributeThreshold, Transient, text)
		}
	}
}

// counterRule says what a counter means. A zero turns that part off.
type counterRule struct {
	counter fact.Counter
	noun    string
	// From warnAt the disk is Degraded. Growth by failGrowth, or failAt, fails it.
	warnAt, failGrowth, failAt int64
}

func (d driveJudgement) counterRules() []counterRule {
	t := d.cfg.Thresholds
	if d.report.Rotational {
		return []counterRule{
			{fact.Reallocated, "reallocated sectors", 1, t.ReallocatedGrowth, t.Reallocated},
			{fact.Pending, "pending sectors", 1, t.PendingGrowth, t.Pending},
			{fact.OfflineUncorrectable, "sectors uncorrectable in offline scans", 1, t.PendingGrowth, t.Pending},
			{fact.Uncorrectable, "uncorrectable media errors", 1, t.UncorrectableGrowth, 0},
		}
	}
	// Flash retires blocks as a matter of course, and its makers put other
	// things in 197 and 198; some flip between 0 and 1 all day.
	return []counterRule{
		{fact.Reallocated, "reallocated blocks", 1, t.ReallocatedGrowth, 0},
		{fact.Pending, "pending sectors", 2, 0, 0},
		{fact.OfflineUncorrectable, "sectors uncorrectable in offline scans", 1, 0, 0},
		{fact.Uncorrectable, "uncorrectable media errors", 1, t.UncorrectableGrowth, 0},
	}
}

func (d driveJudgement) judgeCounters() {
	for _, rule := range d.counterRules() {
		value, ok := d.report.Counters[rule.counter]
		if !ok {
			continue
		}
		subject, base := string(rule.counter), d.baseline(rule.counter, value, rule.failGrowth)
		switch {
		case rule.failGrowth > 0 && value-base.Value >= rule.failGrowth:
			d.fail(subject, ReasonMediaGrowth, Predicted, fmt.Sprintf("%s grew from %d to %d since %s", rule.noun, base.Value, value, base.Since.Format(time.DateOnly)))
		case rule.failAt > 0 && value-base.Accepted >= rule.failAt:
			d.fail(subject, ReasonMediaDamage, Predicted, fmt.Sprintf("%s: %d, and the limit is %d", rule.noun, value, base.Accepted+rule.failAt))
		case value >= rule.warnAt:
			d.warn(subject, ReasonMediaCount, Current, fmt.Sprintf("%s: %d", rule.noun, value))
		}
	}
	d.judgeLinkCounter(fact.LinkErrors, "link CRC errors")
	d.judgeLinkCounter(fact.CommandTimeouts, "command timeouts")
}

// judgeLinkCounter heeds growth only: the count of a bad cable never goes back.
func (d driveJudgement) judgeLinkCounter(counter fact.Counter, noun string) {
	value, ok := d.report.Counters[counter]
	if !ok {
		return
	}
	limit := d.cfg.Thresholds.LinkErrorGrowth
	if base := d.baseline(counter, value, 0); limit > 0 && value-base.Value >= limit {
		d.warn(string(counter), ReasonLinkErrors, Transient, fmt.Sprintf("%s grew from %d to %d; check the cable and the backplane", noun, base.Value, value))
	}
}

// baseline gives the value that growth is measured from. It follows a counter down,
// and catches up once in each window unless the growth has reached hold. The count of
// uncorrectable errors cannot really fall, so its baseline follows a fall only at the
// end of the window. It can seem to fall when smartctl fails to read one of the pages
// that it adds up.
func (d driveJudgement) baseline(counter fact.Counter, value, hold int64) Baseline {
	key, window := d.member.counterKey(counter), d.cfg.Thresholds.GrowthWindow
	base, seen := d.past.Baselines[key]
	windowOver := window > 0 && d.now.Sub(base.Since) >= window
	held := hold != 0 && value-base.Value >= hold
	stale := windowOver && !held
	fell := value < base.Value && counter != fact.Uncorrectable
	if !seen || fell || stale {
		base = Baseline{Value: value, Since: Stamp(d.now), Accepted: min(base.Accepted, value)}
		d.past.setBaseline(key, base)
	}
	return base
}

func (d driveJudgement) judgeGauges() {
	r, t := d.report, d.cfg.Thresholds
	if r.Wear.Known && t.WearPercent > 0 && r.Wear.Value >= t.WearPercent {
		d.warn("", ReasonWear, Current, fmt.Sprintf("%d%% of the rated endurance is used", r.Wear.Value))
	}
	if r.Wear.Known && d.member.Scope == "" {
		d.past.Wear = withWear(d.past.Wear, r.Wear.Value, d.now)
	}
	limit := t.Temperature
	if own := r.TemperatureLimit; own.Known && (limit == 0 || own.Value < limit) {
		limit = own.Value
	}
	if r.Temperature.Known && limit > 0 && r.Temperature.Value >= limit {
		d.warn("limit", ReasonTemperature, Transient, fmt.Sprintf("the temperature has reached the limit of %d °C", limit))
	}
}
