package health

import (
	"fmt"
	"io"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/drive"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

const (
	// maxReportFile is room for the reports of some ten thousand drives. It bounds the time.
	maxReportFile = 256 << 20
	// maxReports bounds the memory, which grows with the results alone.
	maxReports = 50_000
)

// CheckSmartctlReports judges each report in the output of smartctl --json by the
// agent's policy. Reports may follow one another or be in an array; where there
// are several, their names end in #1, #2 and so on. A report without health data
// is Unknown, since there is no read to go by.
func CheckSmartctlReports(name string, output io.Reader, cfg Config) (Results, error) {
	name = discovery.Printable(name)
	var results Results
	limited := &io.LimitedReader{R: output, N: maxReportFile + 1}
	err := drive.SplitSmartctl(limited, func(report []byte) error {
		if len(results) == maxReports {
			return fmt.Errorf("it has more than %d reports; give them in several files", maxReports)
		}
		result, err := checkReport(report, cfg)
		if err != nil {
			return fmt.Errorf("report %d: %w", len(results)+1, err)
		}
		result.Device = fmt.Sprintf("%s#%d", name, len(results)+1)
		results = append(results, result)
		return nil
	})
	switch {
	case limited.N == 0:
		return nil, fmt.Errorf("cannot use %s: it is over the limit of %d MiB; give its reports in several files", name, maxReportFile>>20)
	case err != nil:
		return nil, fmt.Errorf("cannot use %s: %w", name, err)
	case len(results) == 1:
		results[0].Device = name
	}
	return results, nil
}

func checkReport(text []byte, cfg Config) (Result, error) {
	report, err := drive.DecodeSmartctl(text)
	if report == nil {
		return Result{}, err
	}
	result := Result{Model: report.Model, Serial: report.Serial, Size: report.Size}
	if err != nil {
		report = nil
	}
	said := &policy.SMART{Members: []policy.Member{{Report: report, Err: err}}}
	past, notes := policy.Judge(policy.Facts{SMART: said}, policy.Past{}, cfg.limits(), time.Now())
	if said.Unsupported() {
		notes = append(notes, Fault{Reason: Reason{Code: policy.ReasonNoSMART, State: Unknown, Text: "the report holds no health data"}})
	}
	verdict := policy.VerdictOf(append(past.Faults, notes...))
	verdict.NoSMART = said.Unsupported()
	result.take(verdict)
	return result, nil
}
