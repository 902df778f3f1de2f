{# Batched matrix product. An item is `tile_rows` rows by one vector of columns. A is read through
   its steps, so it may be transposed; B has its columns last. #}
{% extends "kernel.cl" %}
{% import "access.cl" as access %}
{% from "epilogue.cl" import finish %}

{% block body %}
    const int c = vector * {{ width }}, first_row = tile * {{ tile_rows }};
    const int a_start = {{ access.offset(a_batch, "batch") }}, b_row = {{ access.offset(b_batch, "batch") }};

    {{ b.vector }} sums[{{ tile_rows }}];
    #pragma unroll
    for (int i = 0; i < {{ tile_rows }}; ++i) sums[i] = 0;
    for (int k = 0; k < depth; ++k) {
      const {{ b.vector }} right = {{ access.load(b, "b_row + k", "c") }};
      #pragma unroll
      for (int i = 0; i < {{ tile_rows }}; ++i) {
        const int row = first_row + i < rows ? first_row + i : rows - 1;
        sums[i] += {{ access.element(a, "a_start + row * a_row_step + k * a_depth_step") }} * right;
      }
    }
    #pragma unroll
    for (int i = 0; i < {{ tile_rows }}; ++i)
      if (first_row + i < rows)
{{ finish(epilogue, "sums[i]", "batch * rows + first_row + i", "c") }}
{% endblock %}
