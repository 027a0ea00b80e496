package health

import (
	"fmt"
	"io"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/drive"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// maxReportFile is room for the reports of some ten thousand drives.
const maxReportFile = 256 << 20

// CheckSmartctlReports judges each report in the output of smartctl --json by the
// agent's policy. Reports may follow one another or be in an array; where there
// are several, their names end in #1, #2 and so on. A report without health data
// is Unknown, since there is no read to go by.
func CheckSmartctlReports(name string, output io.Reader, cfg Config) (Results, error) {
	name = discovery.Printable(name)
	text, err := io.ReadAll(io.LimitReader(output, maxReportFile+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	if len(text) > maxReportFile {
		return nil, fmt.Errorf("cannot use %s: it is over the limit of %d MiB; give its reports in several files", name, maxReportFile>>20)
	}
	reports, err := drive.SplitSmartctl(text)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", name, err)
	}
	results := make(Results, len(reports))
	for i, report := range reports {
		device := name
		if len(reports) > 1 {
			device = fmt.Sprintf("%s#%d", name, i+1)
		}
		if results[i], err = checkReport(device, report, cfg); err != nil {
			return nil, err
		}
	}
	return results, nil
}

func checkReport(device string, text []byte, cfg Config) (Result, error) {
	report, err := drive.DecodeSmartctl(text)
	if report == nil {
		return Result{}, fmt.Errorf("cannot use %s: %w", device, err)
	}
	result := Result{Device: device, Model: report.Model, Serial: report.Serial, Size: report.Size}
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
