{# The product with packed weights, for few rows. An item is eight outputs of one row, and its lanes take
   turns at the steps. The inputs are multiplied by the integers themselves, in float32, and the scale
   and the zero point are applied once for each step. Neighbouring items read neighbouring weights. #}
{% extends "kernel.cl" %}
{% import "access.cl" as access %}
{% import "unpacking.cl" as unpacking %}
{% from "epilogue.cl" import finish %}

{% block partial_type %}float4{% endblock %}
{% block partials_each %} * 2{% endblock %}

{% macro word(count) %}
      const {{ x.vector }} value = {{ unpacking.inputs(x, "at", count) }};
  {% for j in range(2) %}
      const uint4 words{{ j }} = {{ access.load_from(weights, "words + %d" % (4 * j), "0") }};
    {% for k in range([count, row.word] | min) %}
      sum{{ j }} += value.s{{ k }} * convert_float4({{ unpacking.bytes(row, "words%d" % j, k) }});
    {% endfor %}
  {% endfor %}
      added += {% for k in range([count, row.word] | min) %}value.s{{ k }}{{ ";" if loop.last else " + " }}{% endfor %}

{% endmacro %}

{# `count` weights from `first` on. #}
{% macro step(count) %}
      float4 sum0 = 0, sum1 = 0;
      float added = 0;
      uint at = line * depth + first;
      __global const uint *words = weights + (first / {{ row.word }} * weights_channels + column);
  {% if count > row.word %}
      const uint end = at + {{ count - count % row.word }};
      do {
{{ word(row.word) -}}
      words += weights_channels;
      } while ((at += {{ row.word }}) != end);
  {% endif %}
  {% if count <= row.word or count % row.word %}
      {
{{ word(count % row.word or row.word) -}}
      }
  {% endif %}
  {% for j in range(2) %}
    {% set at = "first / block_size * scales_channels + column + %d" % (4 * j) %}
      total{{ j }} += (sum{{ j }} - {{ unpacking.zero_point(row, zero_points, at) }} * added) * {{ unpacking.floats(scales, at) }};
  {% endfor %}
{% endmacro %}

{% block body %}
    const int column = vector * 8;
    float4 total0 = 0, total1 = 0;
  {% if sizes.depth >= row.step %}
    uint first = lane * {{ row.step }};  // There are no more lanes than steps.
    do {
{{ step(row.step) -}}
    } while ((first += lanes * {{ row.step }}) < depth - {{ row.tail }});
  {% endif %}
  {% if row.tail %}
    if (lane == lanes - 1) {
      const uint first = depth - {{ row.tail }};
{{ step(row.tail) -}}
    }
  {% endif %}
  {% if cooperates %}
    partials[slot] = total0;
    partials[{{ group_size }} + slot] = total1;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (active && lane < 2 && column + 4 * lane < channels) {
      float4 result = 0;
      uint from = lane * ({{ group_size }} - lane_step) + slot;
      const uint end = from + lanes * lane_step;
      do result += partials[from];
      while ((from += lane_step) != end);
{{ finish(epilogue, "result", "line", "column + 4 * lane") -}}
    }
  {% else %}
    for (int c = column; c < min(column + 8, channels); c += 4) {
{{ finish(epilogue, "total0", "line", "c") -}}
      total0 = total1;
    }
  {% endif %}
{% endblock %}
