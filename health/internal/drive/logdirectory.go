package drive

import "regexp"

// freezingModels may stop answering when their log directory is read: Intel's 320 and
// 710 series, by smartmontools' drive database, and a SATA DOM, by Linux's libata.
// Intel's are matched by their part numbers alone, which resellers keep.
var freezingModels = regexp.MustCompile(`SSDSA[12][BCN][TWZ]\d{3}G3|SATADOM-ML 3ME\b`)

func mayFreezeOnLogDirectory(model string) bool { return freezingModels.MatchString(model) }
