{# Attention; see attention_rows.cl. A team of lanes does `tile_rows` rows. In each block, a lane
   first weighs four keys. The weights pass through local memory, and the lane then adds up the
   whole block's values for its own `slices` vectors of the result.

   Where it `is_split`, a team takes every `splits`-th block, and attention_merge.cl joins the parts. #}
{% extends "kernel.cl" %}
{% import "access.cl" as access %}
{% import "functions.cl" as functions %}
{% import "attention_rows.cl" as shared with context %}

{% block partial_type %}float4{% endblock %}
{% block partials_each %} * {{ tile_rows }}{% endblock %}
{% block locals %}
  __local float4 peaks[{{ group_size }}];
{% endblock %}

{% macro row(r) %}min(first_row + {{ r }}, rows - 1){% endmacro %}

{% block body %}
  {% set exp, block, R = functions.name("exp", 4, rough), 4 * most_lanes, range(tile_rows) %}
{{ shared.batch_and_head() }}
    const int tile = (uint)piece / splits, split = piece - tile * splits, first_row = tile * {{ tile_rows }};
    const int team = slot - lane;
{{ shared.key_range("first_row", row(tile_rows - 1)) }}
    float4 peak = -FLT_MAX, total = 0;  // By row.
  {% for r in R %}
    float4 {% for s in range(slices) %}sum{{ r }}_{{ s }} = 0{{ ";" if loop.last else ", " }}{% endfor %}

  {% endfor %}
    // Every team of a work-group must reach the barriers, also for blocks that it skips.
    for (int turn = 0; turn < keys; turn += splits * {{ block }}) {
      const int first = turn + split * {{ block }}, key = first + 4 * lane;
      const bool is_needed = first < end && first + {{ block }} > begin;
  {% for r in R %}
      float4 score{{ r }} = -INFINITY;
  {% endfor %}
      if (is_needed && key < end) {
  {% for r in R %}
        const int q{{ r }} = {{ shared.row_start("q", q_batch, row(r)) }};
        score{{ r }} = 0;
  {% endfor %}
        const int4 at = key + (int4)(0, 1, 2, 3), read = min(at, (int4)(end - 1));
        const int4 k_starts = {{ shared.stack_start("k", k_batch) }} + read * k_row_step;
        #pragma unroll 1
        for (int c = 0; c < {{ depth }}; c += 4) {
  {% for j in range(4) %}
          const float4 key{{ j }} = {{ access.load_at(k, "k_starts.s%d + c" % j, "c") }};
  {% endfor %}
  {% for r in R %}
          const float4 query{{ r }} = {{ access.load_at(q, "q%d + c" % r, "c") }};
    {% for i in range(4) %}
          score{{ r }} += query{{ r }}.s{{ i }} * (float4)({% for j in range(4) %}key{{ j }}.s{{ i }}{{ "" if loop.last else ", " }}{% endfor %});
    {% endfor %}
  {% endfor %}
        }
  {% for r in R %}
    {% if masking and (mask_by_row or r == 0) %}
        const int mask{{ r }} = {{ shared.row_start("mask", mask_batch, row(r)) }};
        const float4 given{{ r }} = (float4)({% for j in range(4) %}{{ shared.mask_at("mask%d" % r, "read.s%d" % j) }}{{ "" if loop.last else ", " }}{% endfor %});
    {% endif %}
{{ shared.to_scores("score%d" % r, "given%d" % (r if masking and mask_by_row else 0), "at", shared.position(row(r))) }}
        score{{ r }} = select((float4)(-INFINITY), score{{ r }}, at < end);
  {% endfor %}
      }
      float4 highest = peak;
  {% for r in R %}
      highest.s{{ r }} = fmax(fmax(fmax(score{{ r }}.x, score{{ r }}.y), fmax(score{{ r }}.z, score{{ r }}.w)), peak.s{{ r }});
  {% endfor %}
      peaks[slot] = highest;
      barrier(CLK_LOCAL_MEM_FENCE);
      if (is_needed) {
        #pragma unroll 1
        for (int other = 0; other < {{ most_lanes }}; ++other) highest = fmax(highest, peaks[team + other]);
        const float4 shrink = {{ exp }}(peak - highest);
        peak = highest;
        total *= shrink;
  {% for r in R %}
        score{{ r }} = {{ exp }}(score{{ r }} - peak.s{{ r }});
        partials[slot * {{ tile_rows }} + {{ r }}] = score{{ r }};
        total.s{{ r }} += (score{{ r }}.x + score{{ r }}.y) + (score{{ r }}.z + score{{ r }}.w);
    {% for s in range(slices) %}
        sum{{ r }}_{{ s }} *= shrink.s{{ r }};
    {% endfor %}
  {% endfor %}
      }
      barrier(CLK_LOCAL_MEM_FENCE);
      if (is_needed) {
        const int v_start = {{ shared.stack_start("v", v_batch) }}, count = min((end - first + 3) >> 2, {{ most_lanes }});
        #pragma unroll 1
        for (int other = 0; other < count; ++other) {
          const int4 v_starts = v_start + min(first + 4 * other + (int4)(0, 1, 2, 3), (int4)(end - 1)) * v_row_step;
  {% for s in range(slices) %}
          {
            const int c = min(4 * lane + {{ s * block }}, {{ (value_depth - 1) // 4 * 4 }});
    {% for j in range(4) %}
            const float4 value{{ j }} = {{ access.load_at(v, "v_starts.s%d + c" % j, "c") }};
    {% endfor %}
    {% for r in R %}
            const float4 weights{{ r }} = partials[(team + other) * {{ tile_rows }} + {{ r }}];
      {% for j in range(4) %}
            sum{{ r }}_{{ s }} += weights{{ r }}.s{{ j }} * value{{ j }};
      {% endfor %}
    {% endfor %}
          }
  {% endfor %}
        }
      }
    }
    peaks[slot] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    total = 0;
    #pragma unroll 1
    for (int other = 0; other < {{ most_lanes }}; ++other) total += peaks[team + other];
  {% for r in R %}
    if (active && first_row + {{ r }} < rows) {
    {% if is_split %}
      const int part = (stack * rows + first_row + {{ r }}) * splits + split;
      if (lane == 0) {{ access.store(parts, "part", "parts_channels - 4", "(float4)(peak.s%d, total.s%d, 0, 0)" % (r, r)) }}
    {% else %}
      const int y_start = {{ shared.row_start("y", y_batch, "first_row + %d" % r) }};
    {% endif %}
    {% for s in range(slices) %}
      {% set c, sum = "4 * lane + %d" % (s * block), "sum%d_%d" % (r, s) %}
      if ({{ c }} < {{ value_depth }})
        {{ access.store(parts, "part", c, sum) if is_split else access.store_at(y, "y_start + " ~ c, c, sum ~ " * " ~ shared.inverse("total.s%d" % r)) }}
    {% endfor %}
    }
  {% endfor %}
{% endblock %}
