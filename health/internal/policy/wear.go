package policy

import (
	"slices"
	"time"
)

// maxWearSamples makes the trend follow the last few percent of wear.
const maxWearSamples = 8

// withWear adds a sample when the figure has moved.
func withWear(trend []WearSample, percent int, now time.Time) []WearSample {
	sample := WearSample{At: Stamp(now), Percent: percent}
	switch n := len(trend); {
	case n == 0 || percent < trend[n-1].Percent:
		return []WearSample{sample}
	case percent == trend[n-1].Percent:
		return trend
	default:
		return append(trend[max(0, n+1-maxWearSamples):n:n], sample)
	}
}

// DaysToWearOut extends the trend to the rated endurance. Drives count in whole
// percent and the first sample may lie anywhere within one, so the pace is
// measured between rises, and takes two of them.
func DaysToWearOut(trend []WearSample, now time.Time) (days float64, ok bool) {
	n := len(trend)
	if n > 0 && trend[n-1].Percent >= ratedLife {
		return 0, true
	}
	if n < 3 {
		return 0, false
	}
	first, last := trend[1], trend[n-1]
	if last.Percent <= first.Percent || !last.At.After(first.At) {
		return 0, false
	}
	inDays := func(d time.Duration) float64 { return d.Hours() / 24 }
	// A rise that is overdue shows that the pace has slowed.
	waited := inDays(now.Sub(last.At))
	perPercent := max(inDays(last.At.Sub(first.At))/float64(last.Percent-first.Percent), waited)
	return perPercent*float64(ratedLife-last.Percent) - waited, true
}

// WearsOut is DaysToWearOut as a date. For a drive that is worn out, it is when the
// earliest sample that is kept showed that. A date over a century away is unknown.
func WearsOut(trend []WearSample, now time.Time) (time.Time, bool) {
	const century = 100 * 365
	if i := slices.IndexFunc(trend, func(s WearSample) bool { return s.Percent >= ratedLife }); i >= 0 {
		return trend[i].At, true
	}
	days, ok := DaysToWearOut(trend, now)
	if !ok || days > century {
		return time.Time{}, false
	}
	return Stamp(now.Add(time.Duration(days * float64(day)))), true
}
