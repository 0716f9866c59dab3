// Puts the OUTLINE functions that most rounds of a large batch run next to each other in the machine code. Scattered
// among the rest, they push each other out of the instruction cache, which can cost 5% of a step.
//
// ptxas orders functions by their mangled names, which begin with their lengths. So these get names longer than any other.
#pragma once

#define OFTEN(name) often_run_and_laid_out_together_##name

#define scan_plain OFTEN(scan_plain)
#define settle_edges OFTEN(settle_edges)
#define best_token OFTEN(best_token)
#define sum_binades OFTEN(sum_binades)
#define search_counts OFTEN(search_counts)
#define queue_by_peaks OFTEN(queue_by_peaks)
#define weigh_tiles OFTEN(weigh_tiles)
#define add_from_tables OFTEN(add_from_tables)
#define add_plain_from_tables OFTEN(add_plain_from_tables)
#define add_chunk OFTEN(add_chunk)
#define drawn_weights OFTEN(drawn_weights)
#define special_values OFTEN(special_values)
#define elementwise_values OFTEN(elementwise_values)
#define value_of_token OFTEN(value_of_token)
#define end_with_reports OFTEN(end_with_reports)
#define reread_count OFTEN(reread_count)
#define blank_reports_from OFTEN(blank_reports_from)
